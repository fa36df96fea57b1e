"""Writing results as HDF5 or for R."""

import json
import tempfile
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gxeflow import __version__
from gxeflow.gpuls.arguments import R_OUTPUTS
from gxeflow.gpuls.request import Request
from gxeflow.gpuls.results import Results
from gxeflow.io.atomic import atomic_path, write_text, writing
from gxeflow.io.hdf5 import create_file


def require_writable(path: Path) -> None:
    """Find out before the work, which can take hours."""
    with writing(path):
        if path.exists() and not path.is_file():
            raise OSError("it is a folder or a device, not a file")
        if not path.parent.exists():
            raise OSError(f"the folder {path.parent} does not exist")
        tempfile.TemporaryFile(dir=path.parent).close()


def is_stream(path: Path) -> bool:
    """Such as /dev/stdout, which a renamed file must not replace."""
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
    """A link stays, and its target is replaced."""
    return path.resolve() if path.is_symlink() else path
