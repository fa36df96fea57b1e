"""Telling gxeflow's own files from the user's, so that a run replaces only the first kind.

A file is known by what it holds. A list of names would not notice another file under one of them, and could be lost.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from gxeflow.errors import InputError
from gxeflow.files.hdf5 import open_file
from gxeflow.files.opening import open_stream

EXAMINED_BYTES = 1 << 16
FEWEST_COLUMNS = 5  # earlier versions lack some of a table's last
_HEADERS = {
    "ancestry": r"IID( PC\d+)* cluster( FID)?",
    "kinship": r"(FID1 IID1 FID2|IID1) IID2 NSNP HETHET IBS0 KINSHIP",
}
_MARKS = {
    ".gz": rb"\A[^\n]*\tbeta_marginal\tse_marginal\tp_marginal\b",
    ".html": rb'<meta name="generator" content="gxeflow ',
    ".json": rb'\A\{\s*"(gxeflow_format|format_version)"',
    ".yaml": rb"(?m)^analysis_software: gxeflow ",
}
_MAKER = rb"gxeflow \d+\.\d"  # in a figure's metadata


def is_own(path: Path) -> bool:
    """Whether gxeflow wrote this result. An empty file counts, as it has nothing to lose."""
    if not path.is_file():
        return False
    if not path.stat().st_size:
        return True
    try:
        if path.suffix == ".h5":
            with open_file(path, "coefficients"):
                return True
        with open_stream(path) as stream:
            start = stream.read(-1 if path.suffix == ".pdf" else EXAMINED_BYTES)
    except InputError:
        return False
    if path.suffix == ".tsv":
        names = tuple(start.splitlines()[0].decode(errors="replace").split("\t")) if start else ()
        if path.stem in _HEADERS:
            return bool(re.fullmatch(_HEADERS[path.stem], " ".join(names)))
        from gxeflow.pipeline.results import COLUMNS  # here, as every job on a cluster imports this module

        return len(names) >= FEWEST_COLUMNS and names == tuple(COLUMNS[path.stem][: len(names)])
    return bool(re.search(_MARKS.get(path.suffix, _MAKER), start))


def refuse_to_replace(results: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
    """Raise if any of the results is an input, or is there and not gxeflow's."""
    present = [path for path in results if path.exists()]
    for path in (path for path in inputs if path.exists() and any(map(path.samefile, present))):
        raise InputError("is an input, and a result would replace it; choose another `output`", file=path)
    for path in (path for path in present if not is_own(path)):
        cause = "is not a file that gxeflow wrote, and a result would replace it; move it, or choose another `output`"
        raise InputError(cause, file=path)


def set_aside(path: Path) -> None:
    """Give a file of the user's another name, where gxeflow must have this one."""
    path.rename(path.with_name(f"kept-{path.stat().st_mtime_ns}-{path.name}"))
