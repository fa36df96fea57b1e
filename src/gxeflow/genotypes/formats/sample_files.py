"""The lists of samples that stand beside a .pgen (.psam) and a .bgen (.sample)."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gxeflow.cohort.ids import SampleIds, checked_ids
from gxeflow.errors import InputError
from gxeflow.files.id_columns import plain_name
from gxeflow.files.text.layout import are_column_types
from gxeflow.files.text.lines import decode, numbered_lines
from gxeflow.genotypes.formats.plink_text import read_fam

_Rows = Iterator[tuple[int, list[str]]]


def read_psam(path: Path) -> SampleIds:
    """The header is the line that starts with #FID or #IID. Without one, the file is a .fam."""
    rows = _rows(path)
    for _, names in rows:
        if names[0] == "#IID":
            return _ids(rows, len(names), 0, None, path)
        if names[:2] == ["#FID", "IID"]:
            return _ids(rows, len(names), 1, 0, path)
        if not names[0].startswith("#"):
            break
    return read_fam(path)


def read_oxford_samples(path: Path) -> SampleIds:
    """A line of names and a line of types, then the samples. With ID_1 and ID_2, those are FID and IID."""
    rows = _rows(path)
    (_, names), (line, types) = next(rows, (1, [])), next(rows, (2, []))
    if len(types) != len(names) or not are_column_types(types):
        cause = "a .sample file has a line of column names, then a line of their types, such as `0 0 0 D`"
        raise InputError(cause, file=path, place=f"line {line}")
    if len(names) > 1 and plain_name(names[1]) in ("id2", "iid"):
        return _ids(rows, len(names), 1, 0, path)
    return _ids(rows, len(names), 0, None, path)


def _rows(path: Path) -> _Rows:
    for line, text in numbered_lines(path):
        if cells := text.split():
            yield line, list(map(decode, cells))


def _ids(rows: _Rows, width: int, iid: int, fid: int | None, path: Path) -> SampleIds:
    individuals, families, lines = [], [], []
    for line, cells in rows:
        if len(cells) != width:
            raise InputError(f"has {len(cells)} fields, but the header gives {width}", file=path, place=f"line {line}")
        individuals.append(cells[iid])
        families.append(cells[fid or 0])
        lines.append(line)
    if not lines:
        raise InputError("has a header but no samples", file=path)
    return checked_ids(individuals, None if fid is None else families, file=path, lines=np.array(lines))
