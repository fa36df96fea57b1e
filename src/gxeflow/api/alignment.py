"""Lining up arguments with the genotyped samples. Where that could mean two things, it is refused."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gxeflow.errors import InputError
from gxeflow.model.arrays import Integers


@dataclass(frozen=True)
class Rows:
    """An argument's rows. An array has no `index`."""

    count: int
    index: pd.Index | None = None

    @property
    def has_ids(self) -> bool:
        """Unnamed whole numbers are what pandas leaves of row numbers, however much they look like IDs."""
        return self.index is not None and (self.index.name is not None or self.index.dtype.kind not in "iu")

    @property
    def is_plain(self) -> bool:
        return self.index is None or (not self.has_ids and self.index.equals(pd.RangeIndex(self.count)))


def line_up(samples: Rows, tables: Mapping[str, Rows], warnings: list[str]) -> dict[str, Integers]:
    """Each table's row for each genotyped sample, or −1."""
    matched = {name: _by_id(samples, rows, name) for name, rows in tables.items() if samples.has_ids and rows.has_ids}
    in_order = np.arange(samples.count)
    moved = [name for name, at in matched.items() if tables[name].count != len(at) or (at != in_order).any()]
    for name, rows in tables.items():
        if name in matched:
            continue
        if moved:
            cause = f"has no sample IDs, while {moved[0]} has them in another order than the genotypes"
            raise InputError(f"{cause}; make it a Series or frame with that index", file=name)
        if samples.has_ids and not rows.is_plain:
            cause = "has an index of row numbers that were filtered or reordered, and not of sample IDs"
            raise InputError(f"{cause}; use `set_index`, or name the index if it does hold IDs", file=name)
        if rows.count != samples.count:
            raise InputError(f"has {rows.count:,} rows, and the genotypes have {samples.count:,} samples", file=name)
        if samples.has_ids and rows.index is not None:
            warnings.append(f"{name}: is not indexed by sample ID, so it is matched to the genotypes by position")
    if not samples.has_ids:
        _require_one_order({"genotypes": samples, **tables})
    return {name: matched.get(name, in_order) for name in tables}


def _by_id(samples: Rows, rows: Rows, name: str) -> Integers:
    assert samples.index is not None and rows.index is not None
    wanted = _as_text(samples.index, "genotypes")
    own = _as_text(rows.index.get_level_values(-1) if rows.index.nlevels > wanted.nlevels else rows.index, name)
    found = np.asarray(own.get_indexer(wanted)) if own.nlevels == wanted.nlevels else np.full(samples.count, -1)
    if (found < 0).all():
        cause = f"shares no sample ID with the genotypes: its first is {own[0]!r}, and theirs is {wanted[0]!r}"
        raise InputError(cause, file=name)
    return found


def _as_text(index: pd.Index, name: str) -> pd.Index:
    frame = index.to_frame(index=False).astype(str)
    ids = pd.MultiIndex.from_frame(frame) if index.nlevels > 1 else pd.Index(frame.iloc[:, 0])
    if not ids.is_unique:
        raise InputError(f"has the sample ID {ids[ids.duplicated()][0]!r} twice", file=name)
    return ids


def _require_one_order(arguments: Mapping[str, Rows]) -> None:
    indexed = {name: rows.index for name, rows in arguments.items() if rows.index is not None and not rows.is_plain}
    for name, index in indexed.items():
        first = next(iter(indexed))
        if not index.equals(indexed[first]):
            cause = f"has another index than {first}, and the genotypes have no IDs by which to line them up"
            raise InputError(cause, file=name)
        if not (arguments[name].has_ids or index.is_monotonic_increasing or len(indexed) == len(arguments)):
            cause = "is indexed by row numbers in another order; use `sort_index()`, or `to_numpy()` to keep it"
            raise InputError(cause, file=name)
