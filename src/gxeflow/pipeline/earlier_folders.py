"""Taking over the output folders of releases 0.1.0 and 0.2.0, which have no manifest, and other keys for stores."""

import hashlib
import html
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gxeflow.errors import InputError
from gxeflow.files.hdf5 import open_file
from gxeflow.files.opening import open_stream
from gxeflow.pipeline.keys import HASHED_UP_TO_BYTES
from gxeflow.pipeline.paths import RESULTS, Paths
from gxeflow.pipeline.tasks import Convert

ANY_MAKER = "unlisted"  # of a file that looks like gxeflow's, but may be the user's copy of one, and is never deleted
EXAMINED_BYTES = 1 << 16
_OWN_TABLES = {"partition": "partition.tsv", "joint": "exposures.tsv"}
# The lists that those releases kept, each with the maker of its files and their folder.
_LISTS = {"scan": ("summarize", "scan/"), "figures": ("report", "figures/")}
_LISTS |= {"pooled": ("meta", ""), "exported": ("export", "")}
_HEADERS = (
    rb"analysis\ttrait\texposure(\t\w+){2}",
    rb"IID(\tPC\d+)*\tcluster\b",
    rb"(FID1\tIID1\tFID2|IID1)\tIID2\tNSNP\tHETHET",
    rb"trait(\t\w+){4}",
    rb"(#dispersion: \S+\n)?SNPID\tCHR\tPOS\t",
)
_MARKS = {
    ".tsv": rb"\A(" + b"|".join(_HEADERS) + b")",
    ".gz": rb"\A([^\n]*\tbeta_marginal\tse_marginal\tp_marginal\b|id\tnote\tchromosome\t)",
    ".html": rb'<meta name="generator" content="gxeflow ',
    ".json": rb'\A\{\s*"(gxeflow_format|format_version)"',
    ".yaml": rb"(?m)^analysis_software: gxeflow ",
}
_IN_A_FIGURE = rb"gxeflow \d+\.\d"


def results(folder: Path) -> Iterator[tuple[str, str]]:
    """Yield the name and the maker of each file that gxeflow has written in a folder that has no manifest."""
    makers: dict[str, str] = {}
    if config := _content(Paths(folder).provenance).get("config"):
        makers |= {
            str(path.relative_to(folder)): ANY_MAKER for own in ("scan", "figures") for path in folder.glob(f"{own}/*")
        }
        makers |= dict.fromkeys([*RESULTS, *filter(None, map(_OWN_TABLES.get, config["analyses"]))], "summarize")
        makers |= {"report.html": "report", "methods.md": "report", "kinship.tsv": ANY_MAKER}
    for name, (maker, prefix) in _LISTS.items():
        makers |= {prefix + own: maker for own in _content(folder / f".{name}.json").get("files", ())}
    return ((name, maker) for name, maker in makers.items() if _looks_like_a_result(folder / name))


def _content(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads(path.read_bytes())
        return record["content"] if "format_version" in record else {}
    return {}


def _looks_like_a_result(path: Path) -> bool:
    try:
        if path.suffix == ".h5":
            with open_file(path, "coefficients"):
                return True
        if path.suffix == ".md":
            return _is_in_the_report(path)
        with open_stream(path) as stream:
            start = stream.read(-1 if path.suffix == ".pdf" else EXAMINED_BYTES)
    except InputError:
        return False
    return bool(re.search(_MARKS.get(path.suffix, _IN_A_FIGURE), start))


def _is_in_the_report(methods: Path) -> bool:
    """The methods are there to be edited, so they are gxeflow's only while the page beside them has every line."""
    with suppress(OSError, UnicodeError):
        page = html.unescape(Paths(methods.parent).report.read_text())
        lines = methods.read_text().replace("\\", "").splitlines()
        return all(line.removeprefix("- ") in page for line in lines if not line.startswith("#"))
    return False


def adopt_stores(paths: Paths, conversions: Iterable[Convert], autosomes: int | None) -> None:
    """Give the genotypes that those releases converted their present names too, so that none is converted again."""
    if not (paths.work / "stores").exists():
        return
    for task in conversions:
        if not task.in_place and not (path := paths.of(task.store)).exists():
            with suppress(OSError):  # there is none, or the file system has no links
                os.link(path.with_stem(_earlier_store_key(task, autosomes, paths)), path)


def _earlier_store_key(task: Convert, autosomes: int | None, paths: Paths) -> str:
    def key_of(*parts: Any) -> str:
        return hashlib.sha256(json.dumps([1, *parts]).encode()).hexdigest()[:16]

    states = {file.path: file.path.stat() for file in task.files}
    key = key_of([(str(path), state.st_size, state.st_mtime_ns) for path, state in states.items()])
    if first := _content(paths.work / "contents" / f"{key}.json"):
        small = (path for path, state in states.items() if state.st_size <= HASHED_UP_TO_BYTES)
        contents = key_of([key_of(str(path), hashlib.sha256(path.read_bytes()).hexdigest()) for path in small])
        key = key if first["key"] == contents else key_of(key, contents)
    return key_of(key, task.n_samples, *filter(None, [autosomes]))
