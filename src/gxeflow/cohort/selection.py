"""Choosing among the genotyped samples, by the keep list, the drop list and the kinship table."""

from collections.abc import Mapping
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Flags
from gxeflow.cohort.id_list import read_id_list
from gxeflow.cohort.ids import SampleIds, checked_ids, match_samples, show_id
from gxeflow.cohort.join import Cohort
from gxeflow.cohort.kinship import break_pairs, read_kinship
from gxeflow.errors import InputError

_GENOTYPES = "the genotypes"


def select_samples(cohort: Cohort, settings: Mapping[str, Any]) -> dict[str, Flags]:
    """The samples that are left after each step that the config asks for."""
    left, steps = np.ones(cohort.n_samples, dtype=bool), {}
    for key, step in {"keep": "not on the keep list", "drop": "on the drop list", "kinship": "related"}.items():
        if not settings[key]:
            continue
        path = Path(settings[key]).expanduser()
        if key == "kinship":
            left = left & ~relatives_to_drop(path, cohort.samples, left, settings["kinship_cutoff"], cohort.warnings)
        else:
            left = left & (listed_samples(path, cohort.samples, cohort.warnings) == (key == "keep"))
        if not left.any():
            raise InputError("leaves no genotyped sample", file=path, place=f"key `samples.{key}`")
        steps[step] = left
    return steps


def listed_samples(path: Path, samples: SampleIds | None, warnings: list[str]) -> NDArray[np.bool_]:
    """Which of `samples` a keep or drop list names."""
    samples = _require_ids(samples, path)
    is_listed = np.zeros(len(samples), dtype=bool)
    iid, fid, lines = read_id_list(path, samples)
    if iid:
        rows = _rows_of(iid, fid, lines, path, samples, warnings)
        is_listed[rows[rows >= 0]] = True
    else:
        warnings.append(f"{path}: lists no samples")
    return is_listed


def relatives_to_drop(
    path: Path, samples: SampleIds | None, candidates: NDArray[np.bool_], cutoff: float, warnings: list[str]
) -> NDArray[np.bool_]:
    """Which of `samples` to drop, so that no pair among `candidates` has a kinship above `cutoff`."""
    samples = _require_ids(samples, path)
    table = read_kinship(path, warnings)
    if not table.iid:
        warnings.append(f"{path}: lists no pairs, so no relatives are dropped")
        return np.zeros(len(samples), dtype=bool)
    rows = _rows_of(table.iid, table.fid, np.tile(table.lines, 2), path, samples, warnings)
    if (rows < 0).all():
        raise InputError(
            f"no sample ID in common with {_GENOTYPES}. This file has {table.iid[0]!r}; "
            f"they have {str(samples.iid[0])!r}",
            file=path,
        )
    first, second = rows.reshape(2, -1)
    is_candidate = np.append(candidates, False)  # the last entry serves the row -1
    is_close = (table.kinship > cutoff) & is_candidate[first] & is_candidate[second] & (first != second)
    return break_pairs(first[is_close], second[is_close], len(samples))


def _require_ids(samples: SampleIds | None, path: Path) -> SampleIds:
    if samples is None:
        raise InputError(f"names samples by ID, but {_GENOTYPES} have no sample IDs", file=path)
    return samples


def _rows_of(
    iid: list[str], fid: list[str] | None, lines: NDArray[np.int64], path: Path, samples: SampleIds, warnings: list[str]
) -> NDArray[np.int64]:
    """The row in `samples` of each ID, or -1. IDs may repeat."""
    first_use: dict[tuple[str, str], int] = {}
    keys = enumerate(zip(fid or repeat(""), iid, strict=False))
    uses = np.fromiter((first_use.setdefault(key, entry) for entry, key in keys), np.int64, len(iid))
    distinct = np.fromiter(first_use.values(), np.int64)
    families = None if fid is None else [key[0] for key in first_use]
    named = checked_ids([key[1] for key in first_use], families, file=path, lines=lines[distinct])
    matched = match_samples(samples, _GENOTYPES, named, path, warnings, is_list=True)
    rows = np.full(len(iid), -1)
    rows[distinct[matched[matched >= 0]]] = np.flatnonzero(matched >= 0)
    if len(unknown := np.flatnonzero(rows[distinct] < 0)):
        warnings.append(
            f"{path}: {len(unknown):,} of its {len(named):,} IDs are not genotyped, such as "
            f"{show_id(named.take(unknown[:1]).keys()[0])} on line {lines[distinct[unknown[0]]]}"
        )
    return rows[uses]
