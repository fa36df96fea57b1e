"""A genotype matrix in memory: its labels, its QC and its blocks."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gxeflow.api.alignment import Rows
from gxeflow.errors import InputError
from gxeflow.io.genotypes.matrix import GenotypeMatrix
from gxeflow.io.genotypes.source import Description, Source
from gxeflow.io.genotypes.values import checked_runs
from gxeflow.io.tables import sample_index
from gxeflow.io.variants import Variants, chromosome_order, normalise_chromosomes, text_array
from gxeflow.linalg.spans import evenly_spaced, spans
from gxeflow.model.arrays import Flags, Floats, Integers
from gxeflow.model.blocks import cut_blocks, passes_qc
from gxeflow.model.linkage import LD_SAMPLES, tagged_across

Genotypes: TypeAlias = ArrayLike | pd.DataFrame | GenotypeMatrix
VALUES_AT_ONCE = 1 << 22


class HeldGenotypes:
    """Only a block at a time is copied to float64."""

    def __init__(self, genotypes: Genotypes, chromosomes: ArrayLike | None = None) -> None:
        self._values, index, self._variants = _unpack(genotypes)
        self.n_samples, n_variants = self._values.shape
        self.samples = Rows(self.n_samples, index)
        if chromosomes is not None:
            if (names := np.asarray(chromosomes)).shape != (n_variants,) or pd.isna(names).any():
                raise InputError(f"must name one for each of the {n_variants:,} variants", file="chromosomes")
            texts = [str(name).removesuffix(".0") for name in names]
            self._variants = replace(self._variants, chromosome=normalise_chromosomes(texts))
        self.means, self._missing, self.allele_counts = np.empty(n_variants), np.empty(n_variants), True
        runs = spans(n_variants, max(1, VALUES_AT_ONCE // self.n_samples))
        description = Description(self.n_samples, n_variants)
        source = Source(Path("genotypes"), description, lambda: self._variants, lambda: map(self._copy_of, runs))
        for run, values in zip(runs, checked_runs(source), strict=True):
            called = (~np.isnan(values)).sum(1)
            self.means[run] = np.nansum(values, 1) / np.where(called, called, np.nan)
            self._missing[run] = 1 - called / self.n_samples
            self.allele_counts &= not ((values < 0) | (values > 2)).any()

    def _copy_of(self, run: slice) -> Floats:
        """A file's -9 can be replaced as it is read, but the caller's array is not to be changed."""
        values = self._values[:, run].T.astype(np.float64)
        for variant, row in np.argwhere(values == -9)[:1].tolist():
            place = f"row {row + 1}, variant {self._variants.ids[run.start + variant]}"
            raise InputError("is -9; a missing call must be NaN", file="genotypes", place=place)
        return values

    def linkage_across(self, before: Integers, after: Integers) -> Floats:
        compared = np.array(evenly_spaced(self.n_samples, LD_SAMPLES))
        return tagged_across(lambda run: self._values[np.ix_(compared, run)].T.astype(np.float32), before, after)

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


def _unpack(genotypes: Genotypes) -> tuple[NDArray[Any], pd.Index | None, Variants]:
    if isinstance(genotypes, GenotypeMatrix):
        ids = None if genotypes.samples is None else sample_index(genotypes.samples)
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
    return values, frame.index, Variants(text_array(list(map(str, frame.columns))))
