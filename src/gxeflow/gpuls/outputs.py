"""A regression's arrays, under gpuls.py's names and in its shapes, written as HDF5 or for R."""

import json
import logging
import math
import tempfile
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gxeflow import __version__
from gxeflow.analyses.statistics import adjusted_r2, f_test, log_f_tails
from gxeflow.arrays import Floats, Integers
from gxeflow.errors import InputError
from gxeflow.files.atomic import atomic_path, write_text, writing
from gxeflow.files.hdf5 import create_file
from gxeflow.gpuls.arguments import R_OUTPUTS, Request
from gxeflow.gpuls.inputs import Inputs
from gxeflow.gpuls.regression import Solved

log = logging.getLogger(__name__)

SMALLEST_P = np.finfo(np.float64).tiny


@dataclass(frozen=True)
class Results:
    """The arrays that a regression writes.

    `neg_log_10` has an entry for each array of p-values. `rank` counts any intercept.
    """

    arrays: dict[str, Floats]
    neg_log_10: dict[str, Floats]
    rank: int


def require_variation(request: Request, inputs: Inputs) -> None:
    """Refuse a constant trait, whose R² would be 0 / 0."""
    baseline = inputs.traits[0] * request.terms.intercept
    for column in np.flatnonzero((inputs.traits == baseline).all(0))[:1]:
        raise InputError(
            "the trait is constant, so nothing can explain it", file=request.y, place=f"column {column + 1}"
        )


def summarise(request: Request, inputs: Inputs, regression: Solved, places: Integers) -> Results:
    traits, intercept, back = inputs.traits, request.terms.intercept, np.argsort(places)
    n_samples, rank = len(traits), int(regression.kept.sum())
    n_slopes = rank - intercept
    if n_samples - n_slopes - 1 < 1:
        cause = f"{n_samples} samples are too few for a design of {len(places)} columns; use at most {n_samples - 2}"
        raise InputError(cause, file=request.x)
    if len(dropped := np.sort(places[~regression.kept]) + 1):
        listed = ", ".join(map(str, dropped[:10])) + (", …" if len(dropped) > 10 else "")
        log.warning("the design is singular, of rank %d; these columns are redundant and left out: %s", rank, listed)

    error = np.square(traits - regression.fitted).sum(0)
    r2 = 1 - error / np.square(traits - traits.mean(0) * intercept).sum(0)
    statistics, log_p = np.array([f_test(value, n_samples, n_slopes, intercept=intercept) for value in r2]).T
    beta, logarithms = regression.coefficients[back], {"f_p_value": log_p}
    if regression.inverse_diagonal is not None:
        variances = np.where(regression.kept, regression.inverse_diagonal, np.nan)[back]
        beta, df = beta.T, n_samples - rank  # --compute-slow has a row for each trait, --compute-ls a column
        with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit
            logarithms["t_p_values"] = log_f_tails(beta**2 / np.outer(error / df, variances), 1, df)
    arrays = {
        "beta": beta,
        "ypred": regression.fitted[np.argsort(inputs.order)],
        "r2": r2,
        "adj_r2": np.array([adjusted_r2(value, n_samples, n_slopes) for value in r2]),
        "f_statistic": statistics,
        **{name: np.maximum(np.exp(values), SMALLEST_P) for name, values in logarithms.items()},
    }
    return Results(arrays, {name: values / -math.log(10) for name, values in logarithms.items()}, rank)


def require_writable(path: Path) -> None:
    """Find out before the work, which can take hours."""
    with writing(path):
        if path.exists() and not path.is_file():
            raise OSError("it is a folder or a device, not a file")
        if not path.parent.exists():
            raise OSError(f"the folder {path.parent} does not exist")
        tempfile.TemporaryFile(dir=path.parent).close()


def is_stream(path: Path) -> bool:
    """Whether the path is a link, a device or a pipe, such as /dev/stdout, which a renamed file must not replace."""
    return path.is_symlink() or path.is_char_device() or path.is_fifo()


def write_count(path: Path, count: int) -> None:
    if is_stream(path):
        with writing(path):
            path.write_text(str(count))
        return
    write_text(path, str(count))


def create_ab_file(path: Path, request: Request, n_samples: int) -> AbstractContextManager[h5py.File]:
    return create_file(_target(path), "gpuls Ab", _provenance(request, n_samples))


def write_results(request: Request, results: Results) -> None:
    provenance = _provenance(request, len(results.arrays["ypred"])) | {"rank": results.rank}
    if request.output.suffix.lower() in R_OUTPUTS:
        _write_for_r(_target(request.output), results, provenance)
        return
    with create_file(_target(request.output), "gpuls fit", provenance) as file:
        for name, values in results.arrays.items():
            # Tracking their order is what lets attributes outgrow 64 kB.
            dataset = file.create_dataset(name, data=values, track_order=True)
            if name in results.neg_log_10:
                dataset.attrs["neg_log_10"] = results.neg_log_10[name]


def _write_for_r(path: Path, results: Results, provenance: dict[str, Any]) -> None:
    import rdata  # a second to import

    members = results.arrays | {f"neg_log_10_{name}": values for name, values in results.neg_log_10.items()}

    def contents(_: Results, converter: Any) -> Any:
        # Transposed, as R sees an HDF5 array. MonsterLM's scripts count on a beta of one row.
        found = converter.convert_to_r_object([values.T for values in members.values()])
        attributes = {"names": np.array(list(members)), "provenance": json.dumps({"gxeflow": __version__} | provenance)}
        info = replace(found.info, attributes=True)
        return replace(found, info=info, attributes=converter.convert_to_r_attributes(attributes))

    with atomic_path(path) as partial:
        # Version 2 loads in R before 3.5 too.
        rdata.write_rda(partial, {"contents": results}, format_version=2, constructor_dict={Results: contents})


def _provenance(request: Request, n_samples: int) -> dict[str, Any]:
    return {"command": ["gpuls", *request.arguments], "terms": asdict(request.terms), "n_samples": n_samples}


def _target(path: Path) -> Path:
    """The file to replace when writing to `path`. A link stays, and its target is replaced."""
    return path.resolve() if path.is_symlink() else path
