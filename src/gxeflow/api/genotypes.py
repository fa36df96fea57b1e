"""A genotype matrix in memory: its labels, its QC and its blocks."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gxeflow.api.tables import Ids, ids_of
from gxeflow.errors import InputError
from gxeflow.io.genotypes.matrix import GenotypeMatrix
from gxeflow.io.variants import Variants, chromosome_order, normalise_chromosomes, text_array
from gxeflow.linalg.spans import spans
from gxeflow.model.arrays import Flags, Floats, Integers
from gxeflow.model.blocks import cut_blocks, passes_qc

Genotypes: TypeAlias = ArrayLike | pd.DataFrame | GenotypeMatrix
VALUES_AT_ONCE = 1 << 22


class HeldGenotypes:
    """`ids` is None where the samples have none. Only a block at a time is copied to float64."""

    def __init__(self, genotypes: Genotypes, chromosomes: ArrayLike | None = None) -> None:
        self._values, self.ids, self._variants = _unpack(genotypes)
        self.n_samples, n_variants = self._values.shape
        if chromosomes is not None:
            if (names := np.asarray(chromosomes)).shape != (n_variants,) or pd.isna(names).any():
                raise InputError(f"must name one for each of the {n_variants:,} variants", file="chromosomes")
            self._variants = replace(self._variants, chromosome=normalise_chromosomes(list(map(str, names))))
        self.means, self._missing, self.allele_counts = np.empty(n_variants), np.empty(n_variants), True
        for run in spans(n_variants, max(1, VALUES_AT_ONCE // self.n_samples)):
            self._measure(run)

    def _measure(self, run: slice) -> None:
        values = self._values[:, run].astype(np.float64)
        for row, column in np.argwhere(np.isinf(values) | (values == -9))[:1].tolist():
            place = f"row {row}, column {run.start + column}"
            raise InputError(f"is {values[row, column]:g}; a missing call must be NaN", file="genotypes", place=place)
        called = (~np.isnan(values)).sum(0)
        self.means[run] = np.nansum(values, 0) / np.where(called, called, np.nan)
        self._missing[run] = 1 - called / self.n_samples
        self.allele_counts &= not ((values < 0) | (values > 2)).any()

    def blocks(self, config: Mapping[str, Any]) -> Iterator[tuple[str | None, Integers]]:
        """Each block's chromosome and variants, in genome order."""
        passes = np.ones(len(self.means), dtype=bool)
        if self.allele_counts:
            passes = passes_qc(self.means, self._missing, maf=config["qc"]["maf"], missing=config["qc"]["missing"])
        if not passes.any():
            raise InputError("no variant passes `maf` and `max_missing`", file="genotypes")
        chromosome = self._variants.chromosome
        names: list[str] = [] if chromosome is None else sorted(set(chromosome.tolist()), key=chromosome_order)
        for name in names or (None,):
            chosen = np.flatnonzero(passes if name is None else passes & (chromosome == name))
            yield from ((name, chosen[run]) for run in cut_blocks(len(chosen), config["block_size"]))

    def values(self, members: Flags, variants: Integers) -> Floats:
        return self._values[np.ix_(members, variants)].astype(np.float64, copy=False)

    def labels(self, variants: Integers) -> dict[str, NDArray[Any]]:
        known = {"id" if name == "ids" else name: values for name, values in vars(self._variants).items()}
        return {name: values[variants] for name, values in known.items() if values is not None}


def _unpack(genotypes: Genotypes) -> tuple[NDArray[Any], Ids, Variants]:
    if isinstance(genotypes, GenotypeMatrix):
        ids: Ids = None
        if samples := genotypes.samples:
            ids = pd.Index(samples.iid, name="IID")
            if not ids.is_unique:
                ids = pd.MultiIndex.from_arrays([np.asarray(samples.fid), samples.iid], names=["FID", "IID"])
        return genotypes.to_numpy(), ids, genotypes.variants
    frame = genotypes if isinstance(genotypes, pd.DataFrame) else None
    try:
        if frame is not None and not all(isinstance(kind, np.dtype) for kind in frame.dtypes):
            genotypes = frame.to_numpy(np.float64, na_value=np.nan)
        elif np.ma.isMaskedArray(genotypes):
            genotypes = np.ma.filled(np.ma.asarray(genotypes, np.float64), np.nan)
        values = np.asarray(genotypes)
        values = values if values.dtype.kind in "biuf" else values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"must hold only numbers: {error}", file="genotypes") from error
    if values.ndim != 2 or not values.size:
        raise InputError(f"must be samples by variants, but its shape is {values.shape}", file="genotypes")
    if frame is None:
        return values, None, Variants(np.arange(values.shape[1]))
    return values, ids_of(frame.index, "genotypes"), Variants(text_array(list(map(str, frame.columns))))
