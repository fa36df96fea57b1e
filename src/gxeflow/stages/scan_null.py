"""Fitting the null models of a group of scans."""

from functools import lru_cache

import numpy as np

from gxeflow.errors import ConvergenceError
from gxeflow.io.array_records import load_arrays, store_arrays
from gxeflow.io.hdf5 import create_file, open_file
from gxeflow.model.scan.null import NullDesign, NullFit, fit_null, null_design
from gxeflow.planning.plan import Plan, Scan
from gxeflow.planning.study_data import StudyData

KIND = "nulls"


class NullDesigns:
    """Scans of one sample set and exposure get the very same design, and so can share its products."""

    def __init__(self, plan: Plan, remembered: int | None = None) -> None:
        data, crossed = StudyData(plan), plan.config["scan"]["exposure_by_covariates"]
        self._design = lru_cache(remembered)(
            lambda *keys: null_design(data.context(*keys), exposure_by_covariates=crossed)
        )

    def of(self, scan: Scan) -> NullDesign:
        return self._design(scan.sample_set, scan.exposure)


def scan_null(plan: Plan, group: str) -> None:
    """A model that fails is recorded, so that it stops only its own scan."""
    designs, data = NullDesigns(plan, len(plan.config["exposures"])), StudyData(plan)
    with create_file(plan.paths.null_fits(group), KIND) as file:
        for key in plan.groups[group]:
            scan = plan.scans[key]
            try:
                fit = fit_null(designs.of(scan), data.traits(scan.sample_set, [scan.trait])[:, 0])
            except ConvergenceError as error:
                fit = NullFit(np.empty(0), np.empty(0), failure=str(error))
            store_arrays(file.create_group(key), fit)


def read_null_fit(plan: Plan, key: str) -> NullFit:
    with open_file(plan.paths.null_fits(plan.scans[key].group), KIND) as file:
        return load_arrays(file[key], NullFit)
