"""The job that turns `robust`'s fits into predictions, and the file from which the scan takes them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses.regression import Design, Targets
from gxeflow.analyses.robust.predictions import PLACE, name_among
from gxeflow.errors import InputError
from gxeflow.files.hdf5 import create_file, open_file, read_arrays
from gxeflow.jobs.summarize import fitted_blocks
from gxeflow.pipeline.plan import Plan, Scan
from gxeflow.pipeline.rules import DESIGN_MODEL, DESIGN_TRAITS, PREDICT
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.study_data import StoredData

KIND = "predictions"


def predict(plan: Plan, batch: str) -> None:
    if reason := (schedule := Schedule(plan)).too_wide.get(batch):
        raise InputError(f"`robust` has no predictions: {reason}", place=PLACE)
    fits = ((one.block.chromosome, fit) for one in fitted_blocks(schedule, batch) for fit in one.fits.values())
    targets = read_arrays(plan.path(DESIGN_TRAITS(batch)), Targets)
    design = read_arrays(plan.path(DESIGN_MODEL(*plan.batches[batch].models)), Design)
    with create_file(plan.path(PREDICT(batch)), KIND) as file:
        for name, values in StoredData(plan).predictions(plan.batches[batch], fits, targets, design):
            file[name.encode().hex()] = values


def read_prediction(plan: Plan, scan: Scan, chromosome: str | None) -> NDArray[np.floating[Any]] | None:
    """For every genotyped sample."""
    if scan.predicted_by is None:
        return None
    with open_file(plan.path(PREDICT(scan.predicted_by)), KIND) as file:
        name = name_among(chromosome, [bytes.fromhex(name).decode() for name in file])
        return file[name.encode().hex()][plan.batches[scan.predicted_by].traits.index(scan.trait)]
