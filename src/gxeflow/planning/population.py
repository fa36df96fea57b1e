"""The genotyped samples, with all that forming sample sets needs to know of them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gxeflow.io.cohort import Cohort
from gxeflow.io.samples import SampleIds
from gxeflow.model.arrays import Flags
from gxeflow.model.covariates import Variable
from gxeflow.planning.keys import key_of


@dataclass(frozen=True)
class Population:
    """`steps` holds the samples that pass each step which does not depend on a column, in order.

    `files` names the file that each column came from.
    """

    key: str
    ids: SampleIds | None
    n_in_any_file: int
    steps: Mapping[str, Flags]
    columns: Mapping[str, Variable]
    files: Mapping[str, str]

    @classmethod
    def of(cls, cohort: Cohort, selection: Mapping[str, Flags]) -> "Population":
        return cls(
            key_of(cohort.n_samples if cohort.samples is None else cohort.samples.keys()),
            cohort.samples,
            cohort.n_in_any_file,
            {**selection, "not in the tables": cohort.in_tables},
            {name: Variable(column.values, column.levels) for name, column in cohort.columns.items()},
            {name: str(column.file) for name, column in cohort.columns.items()},
        )

    def set_key(self, members: Flags) -> str:
        return key_of(self.key, np.packbits(members))

    def has(self, name: str) -> Flags:
        return ~np.isnan(self.columns[name].values)
