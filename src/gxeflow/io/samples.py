"""Sample IDs, and how to recognise the columns that hold them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError

MAX_ID_LENGTH = 256  # one longer ID would widen every element of the array

_ID_NAME = re.compile(
    r"id|id2|f?eid|indid|ind|"
    r"(sample|subject|subj|participant|individual|indiv|person|patient)(ids?|name)?"
)
_FID_NAME = re.compile(r"fid|id1|famid|familyid")
_ENDS_IN_ID = re.compile(r".*([^A-Za-z][Ii][Dd]|[a-z]I[Dd])")

_SUMMARY = re.compile(r"((grand|sub) ?)?totals?:?|sum|mean|average|median", re.IGNORECASE)

_Names = Sequence[str] | NDArray[Any]


@dataclass(frozen=True)
class SampleIds:
    """Individual IDs as text, with family IDs where the file has them."""

    iid: NDArray[np.str_]
    fid: NDArray[np.str_] | None = None

    def __len__(self) -> int:
        return len(self.iid)

    def take(self, rows: NDArray[np.int64]) -> "SampleIds":
        return SampleIds(self.iid[rows], None if self.fid is None else self.fid[rows])

    def keys(self, *, with_family: bool = True) -> list[str]:
        """One string a sample. A tab parts FID from IID, as IDs may hold spaces."""
        if self.fid is None or not with_family:
            return self.iid.tolist()
        return list(map("\t".join, zip(self.fid.tolist(), self.iid.tolist(), strict=True)))


def checked_ids(iid: _Names, fid: _Names | None, *, file: Path, lines: NDArray[np.int64] | None = None) -> SampleIds:
    """Refuse empty, overlong and repeated IDs. Without `lines`, a message counts rows."""

    def place(*rows: int) -> str:
        numbers = " and ".join(str(row + 1 if lines is None else lines[row]) for row in rows)
        return f"{'row' if lines is None else 'line'}{'s' if len(rows) > 1 else ''} {numbers}"

    def as_array(names: _Names) -> NDArray[np.str_]:
        if not (isinstance(names, np.ndarray) and names.dtype.kind == "U"):
            lengths = np.fromiter(map(len, names), np.int64)
            for row in np.flatnonzero(lengths > MAX_ID_LENGTH)[:1].tolist():
                cause = f"an ID has {lengths[row]} characters; the limit is {MAX_ID_LENGTH}"
                raise InputError(cause, file=file, place=place(row))
        return np.ascontiguousarray(names, dtype=str)

    samples = SampleIds(as_array(iid), None if fid is None else as_array(fid))
    for row in np.flatnonzero(samples.iid == "")[:1].tolist():
        raise InputError("the sample ID is empty", file=file, place=place(row))
    if _may_repeat(samples.iid):
        first_row: dict[str, int] = {}
        for row, key in enumerate(samples.keys()):
            if first_row.setdefault(key, row) != row:
                cause = f"duplicate sample ID {show_id(key)}"
                raise InputError(cause, file=file, place=place(first_row[key], row))
    return samples


def _may_repeat(names: NDArray[np.str_]) -> bool:
    """Sorting hashes clears half a million IDs several times faster than a set does."""
    hashes = np.zeros(len(names), dtype=np.uint64)
    for characters in names.view(np.uint32).reshape(len(names), names.itemsize // 4).T:
        hashes *= np.uint64(1_000_003)
        hashes += characters
    hashes.sort()
    return bool((hashes[1:] == hashes[:-1]).any())


def show_id(key: str) -> str:
    return repr(key.replace("\t", " "))


def are_row_numbers(names: Sequence[str]) -> bool:
    """Whether these are the labels that R (from 1) or pandas (from 0) gives to unnamed rows."""
    return any(all(name == str(row) for row, name in enumerate(names, first)) for first in (0, 1))


def is_summary(name: str) -> bool:
    """Whether a last row with this ID is the total that a spreadsheet adds."""
    return bool(_SUMMARY.fullmatch(name))


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def id_columns(names: Sequence[str]) -> list[int]:
    """The columns whose names say that they hold individual IDs. `IID` outranks the rest."""
    plain = [plain_name(name) for name in names]
    found = [column for column, name in enumerate(plain) if name == "iid"]
    found = found or [column for column, name in enumerate(plain) if _ID_NAME.fullmatch(name)]
    if not found and names and _ENDS_IN_ID.fullmatch(names[0]) and not _FID_NAME.fullmatch(plain[0]):
        return [0]
    return found


def family_column(names: Sequence[str]) -> int | None:
    return next((column for column, name in enumerate(names) if _FID_NAME.fullmatch(plain_name(name))), None)
