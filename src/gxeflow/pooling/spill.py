"""Bringing the cohorts' rows together, a stretch of the genome at a time, in memory that does not grow with it.

Each cohort is read once into a temporary Arrow file, in batches that are each sorted by place. A stretch is then a
slice of every batch, whatever order the cohort's own file was in.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gxeflow.analyses.scan.spread import Distribution
from gxeflow.analyses.scan.tests import COLUMNS
from gxeflow.analyses.statistics import log_chi2_tails
from gxeflow.arrays import Floats, Integers
from gxeflow.errors import InputError
from gxeflow.files.atomic import writing
from gxeflow.genotypes.regions import LAST_POSITION
from gxeflow.pooling.reading import batches, chromosomes, log_p_values, moved, numbers
from gxeflow.pooling.scans import NUMBERS, OF_MAIN_EFFECT, TEXTS, CohortScan

ROWS_AT_ONCE = 1_000_000  # of all the cohorts together
MARK_EVERY = 500  # rows
POSITION_BITS, FIRST_CONTIG = 32, 1000
FIRST_NAMED, MOST_NAMED = 2000, 100_000  # of the rs numbers by which assemblies are compared
SPREADS_IN_A_BATCH, COMMON = 2000, 0.05
CONTROLLED = (("beta", "standard_error"), ("beta_marginal", "se_marginal"))
BY_OWN_RULE = [column for column in COLUMNS.values() if column.pooling not in (None, "model")]
# Each column that is kept, with the function that reads it.
STORED = dict.fromkeys([*NUMBERS[1:], "model_se_marginal"], numbers) | {
    one.name: log_p_values if one.kind == "p" else numbers for one in BY_OWN_RULE
}


@dataclass
class Spilled:
    """A row's `key` is its chromosome's code and then its position. One that has no place has a position of 0.

    `marks` are the keys of evenly spaced rows, and `named` has the positions of some rs numbers. `extents` has each
    chromosome's first and last key. `spreads` has some rows' minor frequencies, and the trait's deviation by each.
    `inflation` has the λ of the interaction and of the marginal test, if genomic control was asked for.
    """

    scan: CohortScan
    path: Path
    n_rows: int = 0
    ranges: list[tuple[int, int]] = field(default_factory=list)
    marks: list[Integers] = field(default_factory=list)
    chromosomes: dict[int, str] = field(default_factory=dict)
    named: dict[str, int] = field(default_factory=dict)
    extents: dict[int, tuple[int, int]] = field(default_factory=dict)
    spreads: list[Floats] = field(default_factory=list)
    inflation: tuple[float, ...] = (np.nan, np.nan)

    @cached_property
    def trait_spread(self) -> float:
        """The standard deviation of the trait's noise, by the common variants if there are any."""
        minor, spreads = np.hstack([np.empty((2, 0)), *self.spreads])
        return float(np.median(spreads[minor >= min(COMMON, np.median(minor))])) if len(minor) else np.nan

    def rows(self, first: int, last: int) -> list[pa.RecordBatch]:
        with pa.memory_map(str(self.path)) as mapped:
            file, found = pa.ipc.open_file(mapped), []
            for number, (lowest, highest) in enumerate(self.ranges):
                if lowest <= last and first <= highest:
                    start, end = np.searchsorted((batch := file.get_batch(number))["key"].to_numpy(), [first, last + 1])
                    found.append(batch.slice(start, end - start))
            return found


def spill(scan: CohortScan, path: Path, *, genomic_control: bool) -> Spilled:
    found, n_usable = Spilled(scan, path), 0
    tests = {names: Distribution() for names in CONTROLLED if genomic_control}
    fields = {"key": pa.int64()} | dict.fromkeys(("id", *TEXTS[2:]), pa.string()) | dict.fromkeys(STORED, pa.float64())
    with writing(path), pa.ipc.new_file(str(path), schema := pa.schema(fields)) as file:
        for rows in filter(len, _rows_of_all_parts(scan)):
            keys, ids = _keys(found, rows), rows["id"]
            if "rsid" in rows.schema.names:
                ids = pc.if_else(pc.starts_with(rows["rsid"], "rs").fill_null(False), rows["rsid"], ids)
            alleles = [pc.ascii_upper(rows[name]) for name in TEXTS[2:]]
            batch = pa.record_batch(
                [keys, ids.fill_null(""), *alleles, *(read(rows, name) for name, read in STORED.items())], schema
            )
            if (np.diff(keys) < 0).any():
                batch, keys = batch.take(np.argsort(keys, kind="stable")), np.sort(keys)
            file.write_batch(batch)
            _note_names(found, batch)
            _note_extents(found, keys)
            found.spreads.append(_spreads(batch))
            for (effect, error), spread in tests.items():
                spread.add(_log_p(numbers(batch, effect), numbers(batch, error)))
            found.n_rows += len(keys)
            found.ranges.append((int(keys[0]), int(keys[-1])))
            found.marks.append(keys[::MARK_EVERY].copy())
            n_usable += min(int(np.count_nonzero(position_of(keys))), *(len(one) - one.null_count for one in alleles))
    if found.n_rows and not n_usable:
        raise InputError(
            "its variants lack positions or alleles, by which cohorts are matched; see the key `variants`",
            file=scan.path,
        )
    if tests:
        found.inflation = tuple(spread.inflation() if spread.count else np.nan for spread in tests.values())
    return found


def _rows_of_all_parts(scan: CohortScan) -> Iterator[pa.RecordBatch]:
    """Yield the rows of each of a cohort's files, with the main effects where the cohort's are said to be."""
    for part in scan.parts:
        for rows in batches(part, [*TEXTS, *NUMBERS, *STORED, *(["rsid"] if part.is_gem else [])]):
            own = dict(zip(rows.schema.names, rows.columns, strict=True))
            if part.centre != scan.centre and scan.has_main_effect:
                beta_g, se_g, cov = (numbers(rows, name) for name in OF_MAIN_EFFECT)
                beta, se = numbers(rows, "beta"), numbers(rows, "standard_error")
                own |= zip(OF_MAIN_EFFECT, moved(beta_g, se_g, beta, se, cov, scan.centre - part.centre), strict=True)
            yield pa.record_batch(own)


@np.errstate(all="ignore")
def _log_p(effect: Floats, error: Floats) -> Floats:
    statistics = (effect / error) ** 2
    return log_chi2_tails(statistics[np.isfinite(statistics)], 1)


@np.errstate(all="ignore")
def _spreads(batch: pa.RecordBatch) -> Floats:
    """A marginal effect's error is the deviation of the trait's noise, over √n times that of the genotype."""
    some = batch.take(np.arange(0, len(batch), max(1, len(batch) // SPREADS_IN_A_BATCH)))
    se, n, frequency, info = (numbers(some, name) for name in ("se_marginal", "n", "effect_allele_frequency", "info"))
    spreads = se * np.sqrt(2 * frequency * (1 - frequency) * n * np.where(info > 0, info.clip(max=1), 1))
    return np.array([np.minimum(frequency, 1 - frequency), spreads])[:, np.isfinite(spreads) & (spreads > 0)]


def _note_extents(found: Spilled, keys: Integers) -> None:
    for code in found.chromosomes:
        start, end = np.searchsorted(keys, [(code << POSITION_BITS) + 1, code + 1 << POSITION_BITS])
        if start < end:
            ends = int(keys[start]), int(keys[end - 1]), *found.extents.get(code, ())
            found.extents[code] = min(ends), max(ends)


def position_of(keys: Integers) -> Integers:
    return keys & (1 << POSITION_BITS) - 1


def _keys(found: Spilled, rows: pa.RecordBatch) -> Integers:
    codes, names = chromosomes(found.scan, rows)
    numbered = (name.isdecimal() and int(name) < FIRST_CONTIG for name in names)
    own = [
        int(name or 0) if is_numbered or not name else FIRST_CONTIG + zlib.crc32(name.encode()) // 4
        for name, is_numbered in zip(names, numbered, strict=True)
    ]
    found.chromosomes |= zip(own, (name or "0" for name in names), strict=True)
    chromosome, position = np.array(own, np.int64)[codes], numbers(rows, "base_pair_location")
    is_placed = (chromosome > 0) & (position > 0) & (position <= LAST_POSITION) & (position == np.floor(position))
    return chromosome << POSITION_BITS | np.where(is_placed, position, 0).astype(np.int64)


def _note_names(found: Spilled, batch: pa.RecordBatch) -> None:
    """Keep some rs numbers' positions: the first ones for a small file, and those that end in 00 for any other."""
    batch = batch.select(["id", "key"])
    some = batch.filter(pc.ends_with(batch["id"], "00")).slice(0, max(0, MOST_NAMED - len(found.named)))
    for part in [some, batch.slice(0, FIRST_NAMED * (not found.n_rows))]:
        pairs = zip(part["id"].to_pylist(), position_of(part["key"].to_numpy()).tolist(), strict=True)
        found.named |= {name: position for name, position in pairs if position and name.startswith("rs")}


def stretches(cohorts: Sequence[Spilled]) -> Iterator[tuple[str, int, int]]:
    """Cut the genome into stretches, and yield each one's chromosome, first key and last key."""
    names = {code: name for cohort in cohorts for code, name in cohort.chromosomes.items()}
    marks = np.sort(np.concatenate([np.empty(0, np.int64), *(marks for cohort in cohorts for marks in cohort.marks)]))
    for code in sorted(names, key=lambda code: (code == 0, min(code, FIRST_CONTIG), names[code])):
        first, end = code << POSITION_BITS, code + 1 << POSITION_BITS
        inside = marks[slice(*np.searchsorted(marks, [first, end]))]
        starts = np.union1d([first], inside[:: max(1, ROWS_AT_ONCE // MARK_EVERY)][1:]).tolist()
        yield from ((names[code], start, stop - 1) for start, stop in zip(starts, [*starts[1:], end], strict=True))


def gathered(cohorts: Sequence[Spilled], first: int, last: int) -> tuple[pa.Table, Integers] | None:
    """The rows of a stretch if it has any, one cohort's after another's, and the number of each row's cohort."""
    parts = [cohort.rows(first, last) for cohort in cohorts]
    if not sum(sizes := [sum(map(len, own)) for own in parts]):
        return None
    table = pa.Table.from_batches([batch for own in parts for batch in own]).combine_chunks()
    return table, np.repeat(np.arange(len(cohorts)), sizes)
