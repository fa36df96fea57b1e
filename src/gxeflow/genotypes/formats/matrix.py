"""The lazy matrix that `read_genotypes` returns."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.genotypes.formats.source import Source
from gxeflow.genotypes.formats.values import float_runs
from gxeflow.genotypes.variants import Variants


class GenotypeMatrix:
    """Samples by variants."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.shape = (source.description.n_samples, source.description.n_variants)
        self.samples = source.description.samples

    def __repr__(self) -> str:
        return f"<GenotypeMatrix of {self.shape[0]} samples by {self.shape[1]} variants: {self._source.path}>"

    @property
    def sample_ids(self) -> NDArray[np.str_] | None:
        return None if self.samples is None else self.samples.iid

    @cached_property
    def variants(self) -> Variants:
        return self._source.variants()

    @property
    def variant_ids(self) -> NDArray[Any]:
        return self.variants.ids

    def to_numpy(self) -> NDArray[np.float64]:
        """The whole matrix in memory, with NaN for missing."""
        matrix = np.empty(self.shape, order="C" if self._source.by_sample else "F")
        rows, start = (matrix if self._source.by_sample else matrix.T), 0
        for run in float_runs(self._source):
            rows[start : start + len(run)] = run
            start += len(run)
        return matrix
