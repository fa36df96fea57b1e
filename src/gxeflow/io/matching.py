"""Match the samples of two files by ID, and explain it when they do not match."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gxeflow.errors import InputError
from gxeflow.io.samples import SampleIds, show_id

_NUMERIC_ID = re.compile(r"\d{1,20}(\.\d{1,20})?([eE]\+?\d{1,2})?", re.ASCII)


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
    wanted_keys, offered_keys = wanted.keys(with_family=with_family), offered.keys(with_family=with_family)
    row_of = {key: row for row, key in enumerate(offered_keys)}
    rows = np.fromiter((row_of.get(key, -1) for key in wanted_keys), np.int64, len(wanted))
    is_matched = np.zeros(len(offered), dtype=bool)
    is_matched[rows[rows >= 0]] = True
    lost, strangers = wanted.iid[rows < 0].tolist(), offered.iid[~is_matched].tolist()
    if lost and strangers:
        _check_respelt_ids(lost, strangers, wanted, wanted_file, offered, file, warnings, is_list)
    if not is_matched.any() and not is_list:
        raise InputError(
            f"no sample ID in common with {wanted_file}. This file has {_examples(offered_keys)}; "
            f"that one has {_examples(wanted_keys)}",
            file=file,
        )
    if other_family := set(lost).intersection(strangers):
        warnings.append(
            f"{file}: {len(other_family):,} IIDs, such as {min(other_family)!r}, have another FID in "
            f"{wanted_file}, and are taken for other samples"
        )
    return rows


def same_samples(first: SampleIds, second: SampleIds) -> bool:
    if not np.array_equal(first.iid, second.iid) or (first.fid is None) != (second.fid is None):
        return False
    return first.fid is None or second.fid is None or np.array_equal(first.fid, second.fid)


def _needs_family(wanted: SampleIds, wanted_file: Path | str, offered: SampleIds, file: Path) -> bool:
    """FIDs take part if IIDs repeat, or if both files have real ones: not 0, and not copies of the IID."""
    sides = ((wanted, wanted_file, offered, file), (offered, file, wanted, wanted_file))
    for samples, path, other, other_path in sides:
        if samples.fid is None or len(set(samples.iid.tolist())) == len(samples):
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
    lost: list[str],
    strangers: list[str],
    wanted: SampleIds,
    wanted_file: Path | str,
    offered: SampleIds,
    file: Path,
    warnings: list[str],
    is_list: bool,
) -> None:
    """Find unmatched IDs that are equal as numbers, as after a trip through a spreadsheet."""
    by_number = {_as_number(name): name for name in sorted(lost) if _NUMERIC_ID.fullmatch(name)}
    pairs = sorted(
        (name, twin)
        for name in strangers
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
    if len(lost) == len(wanted) or is_stripped or (is_list and not is_zeros):
        raise InputError(f"{cause}. IDs are text: save that column as text", file=file)
    warnings.append(f"{file}: {cause}; they are taken for other samples")


def _as_number(name: str) -> float:
    return int(name) if name.isdecimal() else float(name)


def _examples(keys: list[str]) -> str:
    return ", ".join(map(show_id, keys[:3]))
