"""Joining the scans of a cohort that has a file for each chromosome."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from gxeflow.pooling.reading import batches
from gxeflow.pooling.scans import CohortScan

_PART = re.compile(r"(?i)(?<![a-z])(chr|chrom|chromosome|chunk)([_.-]?)(\d+|XY|X|Y|MT|M|PAR\d?)(?![a-z\d])")


def joined(scans: Sequence[CohortScan]) -> list[CohortScan]:
    """Make one scan of those whose cohorts' names differ only in the chromosome. All are of one trait and exposure."""
    alike: dict[tuple[str, str | None], list[CohortScan]] = {}
    for scan in scans:
        alike.setdefault((_without_chromosome(scan), scan.contrast), []).append(scan)
    return [_whole(name, parts) if parts[1:] else parts[0] for (name, _), parts in alike.items()]


def _without_chromosome(scan: CohortScan) -> str:
    """Put a star for the chromosome in a cohort's name. A bare number counts only if it is the file's chromosome."""
    if (name := _PART.sub(r"\1\2*", scan.cohort)) != scan.cohort:
        return name
    with closing(batches(scan, ["chromosome"], block_bytes=1 << 20)) as blocks:
        found = rows["chromosome"].unique().drop_null().to_pylist() if (rows := next(blocks, None)) else []
    if len(found) != 1:
        return name
    return re.sub(rf"((?:.*[_./-]|^)c?)0?{re.escape(found[0].removeprefix('chr'))}(?![^\W_])", r"\1*", name, count=1)


def _whole(name: str, parts: Sequence[CohortScan]) -> CohortScan:
    """Describe the cohort by its part with the most samples, with only the columns that all parts have."""
    largest, *others = sorted(parts, key=lambda part: -(part.n_samples or 0))
    columns = {key: own for key, own in largest.columns.items() if all(key in part.columns for part in others)}
    checksums = [checksum for part in parts for checksum in part.checksums]
    return replace(largest, cohort=name, columns=columns, checksums=checksums, other_parts=others)
