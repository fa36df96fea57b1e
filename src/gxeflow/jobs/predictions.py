"""The job that turns `robust`'s fits into predictions, and the reading of those by a scan."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses.regression import BlockFit, Design, Targets
from gxeflow.analyses.robust import TARGETS, predictions
from gxeflow.errors import InputError
from gxeflow.files.hdf5 import read_arrays
from gxeflow.pipeline.pieces import ONLY, Pieces, address
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.study_data import StudyData
from gxeflow.pipeline.summed_fits import fitted_blocks
from gxeflow.pipeline.tasks import DesignTraits, Predict, Prediction


def predict(task: Predict, scope: Scope) -> None:
    if task.refusal:
        raise InputError(f"`robust` has no predictions: {task.refusal}", place=predictions.PLACE)
    fitting, pieces = task.fit.fitting, scope.pieces
    if lacking := {row: one for row, one in enumerate(task.predictions) if not pieces.find(one)}:
        fits = ((one.block.chromosome, fit) for one in fitted_blocks(pieces, [task.fit]) for fit in one.fits.values())
        targets = read_arrays(scope.path(fitting.batch.targets), Targets)
        design = read_arrays(scope.path(fitting.model.design), Design)
        with pieces.storing([(one, ONLY) for one in lacking.values()]) as file:
            for name, values in by_chromosome(scope.data, fitting.batch, fits, targets, design):
                for row, one in lacking.items():
                    file[f"{address(one, ONLY)}/{name.encode().hex()}"] = values[row]
    scope.sign(task.receipt, (pieces.find(one)[ONLY] for one in task.predictions))


def by_chromosome(
    data: StudyData, batch: DesignTraits, fits: Iterable[tuple[str | None, BlockFit]], targets: Targets, design: Design
) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Yield each chromosome with what the fits of the others predict, as [traits, genotyped samples]."""
    residuals = targets.values.T[TARGETS.index(batch.options.values["predicted_scale"]) :: len(TARGETS)]
    members = data.members(batch.predictors.samples)
    for name, values in predictions.predict(fits, residuals, design.order):
        for_all = np.zeros((len(values), len(members)), np.float32)
        for_all[:, members] = values
        yield name, for_all


def read_prediction(pieces: Pieces, prediction: Prediction, chromosome: str | None) -> NDArray[np.floating[Any]]:
    with pieces.opened(prediction, ONLY) as group:
        name = predictions.name_among(chromosome, [bytes.fromhex(name).decode() for name in group])
        return group[name.encode().hex()][()]
