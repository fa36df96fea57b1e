"""Sample IDs, matching those of two files, and explaining it when they do not match."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError

MAX_ID_LENGTH = 256  # one longer ID would widen every element of the array

_Names = Sequence[str] | NDArray[Any]


_NUMERIC_ID = re.compile(r"\d{1,20}(\.\d{1,20})?([eE]\+?\d{1,2})?", re.ASCII)


@dataclass(frozen=True)
class SampleIds:
    """Individual IDs as text, with family IDs where the file has them.

    `sid` has PLINK 2's source IDs, but only if they are all that tells some samples apart.
    """

    iid: NDArray[np.str_]
    fid: NDArray[np.str_] | None = None
    sid: NDArray[np.str_] | None = None

    def __len__(self) -> int:
        return len(self.iid)

    def take(self, rows: NDArray[np.int64]) -> "SampleIds":
        return SampleIds(**{name: column[rows] for name, column in vars(self).items() if column is not None})

    def distinct(self) -> tuple["SampleIds", NDArray[np.int64]]:
        """Give each sample once, and each row's place among those."""
        places: dict[str, int] = {}
        numbers = np.fromiter((places.setdefault(key, len(places)) for key in self.keys()), np.int64, len(self))
        return self.take(np.unique(numbers, return_index=True)[1]), numbers

    def keys(self, *, with_family: bool = True, with_source: bool = False) -> list[str]:
        """One string for each sample, made of its IDs. Tabs part those, as they may hold spaces."""
        parts = [self.fid if with_family else None, self.iid, self.sid if with_source else None]
        columns = [column.tolist() for column in parts if column is not None]
        return list(map("\t".join, zip(*columns, strict=True))) if columns[1:] else columns[0]


def checked_ids(
    iid: _Names,
    fid: _Names | None,
    *,
    file: Path,
    lines: NDArray[np.int64] | None = None,
    sid: _Names | None = None,
    may_repeat: bool = False,
    advice: str = "",
) -> SampleIds:
    """Refuse empty, overlong and repeated IDs. Without `lines`, a message counts rows. `advice` is on repeats."""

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
    if not may_repeat and _may_repeat(samples.iid):
        if sid is not None and len(set(samples.keys())) < len(samples):
            samples = replace(samples, sid=as_array(sid))
        first_row: dict[str, int] = {}
        for row, key in enumerate(samples.keys(with_source=True)):
            if first_row.setdefault(key, row) != row:
                cause = f"duplicate sample ID {show_id(key)}{advice}"
                raise InputError(cause, file=file, place=place(first_row[key], row))
    return samples


def _may_repeat(names: NDArray[np.str_]) -> bool:
    """Whether some name may occur twice.

    Sorting hashes clears half a million IDs several times faster than a set does.
    """
    hashes = np.zeros(len(names), dtype=np.uint64)
    for characters in names.view(np.uint32).reshape(len(names), names.itemsize // 4).T:
        hashes *= np.uint64(1_000_003)
        hashes += characters
    hashes.sort()
    return bool((hashes[1:] == hashes[:-1]).any())


def show_id(key: str) -> str:
    return repr(key.replace("\t", " "))


def match_samples(
    wanted: SampleIds,
    wanted_file: Path | str,
    offered: SampleIds,
    file: Path,
    warnings: list[str],
    *,
    is_list: bool = False,
) -> NDArray[np.int64]:
    """The row in `offered` of each sample of `wanted`, or -1.

    A list may name none of them; but it may be short, so one respelt ID is evidence enough of damage.
    """
    if same_samples(wanted, offered):
        return np.arange(len(wanted))
    with_family = _needs_family(wanted, wanted_file, offered, file)
    if (with_source := offered.sid is not None) and wanted.sid is None:
        raise InputError(f"has several samples of one ID, told apart by SID, and {wanted_file} has not", file=file)
    if wanted.sid is not None and not with_source:
        warnings.append(f"{wanted_file}: some samples differ only in SID, and so have the same row of {file}")
    if not (with_family or with_source) and _are_equal(wanted.iid, offered.iid):
        return np.arange(len(wanted))
    wanted_keys, offered_keys = (
        one.keys(with_family=with_family, with_source=with_source) for one in (wanted, offered)
    )
    row_of = {key: row for row, key in enumerate(offered_keys)}
    rows = np.fromiter((row_of.get(key, -1) for key in wanted_keys), np.int64, len(wanted))
    is_matched = np.zeros(len(offered), dtype=bool)
    is_matched[rows[rows >= 0]] = True
    unmatched, unwanted = wanted.iid[rows < 0].tolist(), offered.iid[~is_matched].tolist()
    if unmatched and unwanted:
        _check_respelt_ids(unmatched, unwanted, wanted, wanted_file, offered, file, warnings, is_list)
    if not is_matched.any() and not is_list:
        raise InputError(
            f"no sample ID in common with {wanted_file}. This file has {_examples(offered_keys)}; "
            f"that one has {_examples(wanted_keys)}",
            file=file,
        )
    if other_family := set(unmatched).intersection(unwanted):
        warnings.append(
            f"{file}: {len(other_family):,} IIDs, such as {min(other_family)!r}, have another FID in "
            f"{wanted_file}, and are taken for other samples"
        )
    return rows


def same_samples(first: SampleIds, second: SampleIds) -> bool:
    if first is second:
        return True
    pairs = zip(vars(first).values(), vars(second).values(), strict=True)
    return all(one is other if one is None or other is None else _are_equal(one, other) for one, other in pairs)


def _are_equal(first: NDArray[np.str_], second: NDArray[np.str_]) -> bool:
    """Whether two arrays of texts are equal. They are compared as numbers, which is many times faster."""
    if first.dtype != second.dtype:
        return np.array_equal(first, second)
    return np.array_equal(np.ascontiguousarray(first).view(np.uint32), np.ascontiguousarray(second).view(np.uint32))


def _needs_family(wanted: SampleIds, wanted_file: Path | str, offered: SampleIds, file: Path) -> bool:
    """Whether matching takes FIDs too: if IIDs repeat, or if both files have FIDs other than 0 or the IID."""
    sides = ((wanted, wanted_file, offered, file), (offered, file, wanted, wanted_file))
    for samples, path, other, other_path in sides:
        if (
            samples.fid is None
            or not _may_repeat(samples.iid)
            or len(set(samples.iid.tolist())) == len(set(samples.keys()))
        ):
            continue
        if other.fid is None:
            names, counts = np.unique(samples.iid, return_counts=True)
            raise InputError(
                f"has no FID column, but the duplicate IID {str(names[counts > 1][0])!r} of {path} needs one",
                file=other_path,
            )
        return True
    return all(
        samples.fid is not None and not ((samples.fid == "0") | (samples.fid == samples.iid)).all()
        for samples in (wanted, offered)
    )


def _check_respelt_ids(
    unmatched: list[str],
    unwanted: list[str],
    wanted: SampleIds,
    wanted_file: Path | str,
    offered: SampleIds,
    file: Path,
    warnings: list[str],
    is_list: bool,
) -> None:
    """Find unmatched IDs that are equal as numbers, as after a trip through a spreadsheet."""
    by_number = {_as_number(name): name for name in sorted(unmatched) if _NUMERIC_ID.fullmatch(name)}
    pairs = sorted(
        (name, twin)
        for name in unwanted
        if _NUMERIC_ID.fullmatch(name) and (twin := by_number.get(_as_number(name), name)) != name
    )
    if not pairs:
        return
    here, there = pairs[0]
    is_zeros = here.isdecimal() and there.isdecimal()
    cause = (
        f"{len(pairs):,} sample IDs differ from those of {wanted_file} only "
        f"{'by leading zeros' if is_zeros else 'in how a number is written'}, such as {here!r} and {there!r}"
    )
    # A file that keeps the zeros of other IDs was not stripped, so its 7 is really not 007.
    shorter = offered if len(here) < len(there) else wanted
    keeps_zeros = (np.strings.startswith(shorter.iid, "0") & (shorter.iid != "0")).any()
    is_stripped = is_zeros and not keeps_zeros and (is_list or len(pairs) > 1)
    if len(unmatched) == len(wanted) or is_stripped or (is_list and not is_zeros):
        raise InputError(f"{cause}. IDs are text: save that column as text", file=file)
    warnings.append(f"{file}: {cause}; they are taken for other samples")


def _as_number(name: str) -> float:
    return int(name) if name.isdecimal() else float(name)


def _examples(keys: list[str]) -> str:
    return ", ".join(map(show_id, keys[:3]))
