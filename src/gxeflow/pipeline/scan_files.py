"""Where a scan's results are kept: its tests by block, and the files that are made of them.

Tests are found by scan and block, whichever job made them. So a new trait, a job that was cut short, or other
hardware repeats none.
"""

import json
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gxeflow.analyses.scan.gwas_ssf import Tested
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.arrays import Flags
from gxeflow.errors import GxeflowError
from gxeflow.files.atomic import atomic_path
from gxeflow.files.hdf5 import create_file, open_file
from gxeflow.files.records import read_record, stored_as, write_record
from gxeflow.genotypes.quality import Quality
from gxeflow.pipeline.output_folder import replace_published
from gxeflow.pipeline.paths import key_of
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import SCAN, SCAN_TABLE, SUMMARIZE
from gxeflow.pipeline.schedule import Schedule

CHUNK_KIND = "scanned chunk"

# The tests


@dataclass
class BlockTests:
    """A block's results by scan, and its variants' quality, each in runs of variants.

    `samples` has the numbers of samples and cases of each scan, if the block's file lacks some.
    """

    results: dict[str, list[ScanResults]] = field(default_factory=dict)
    quality: list[Quality] = field(default_factory=list)
    samples: Mapping[str, tuple[int, int | None]] = field(default_factory=dict)


class StoredTests(NamedTuple):
    """One scan of one block. The results and `info` are for the variants that `passes` picks."""

    passes: Flags
    tested: Tested
    provenance: dict[str, Any]


def write_tests(schedule: Schedule, found: Mapping[str, BlockTests], provenance: Mapping[str, Any]) -> None:
    """`found` has the same scans for each of some blocks."""
    scans = list(next(iter(found.values())).results)
    path = schedule.plan.paths.scanned / f"{key_of(scans)}.{schedule.scan_key(list(found))}.h5"
    with create_file(path, CHUNK_KIND, provenance) as file:
        for block, tests in found.items():
            for scan, runs in tests.results.items():
                file[f"{scan}/{block}"] = ScanResults.joined(runs).as_records()
                if scan in tests.samples:
                    file[scan][block].attrs["samples"] = json.dumps(tests.samples[scan])
            if tests.quality:
                quality = Quality.concatenate(tests.quality)
                file.create_group(f"quality/{block}").update(passes=quality.passes, info=quality.info[quality.passes])


def find_tests(schedule: Schedule, scans: Iterable[str]) -> dict[str, dict[str, Path]]:
    """For each of the scans, the file of each block that has been tested with the present settings."""
    plan, order = schedule.plan, {block: number for number, block in enumerate(schedule.listed.scan_blocks)}
    found: dict[str, dict[str, Path]] = {scan: {} for scan in scans}
    # Format version 1 kept the tests in the job's own output.
    for path in (*plan.path(SCAN("", "")).parent.glob("[!.]*.h5"), *plan.paths.scanned.glob("[!.]*.h5")):
        with open_file(path, CHUNK_KIND) as file:
            held = [scan for scan in found if scan in file]
            blocks = sorted(file[held[0]], key=lambda block: order.get(block, -1)) if held else []
        if blocks and path.name.split(".")[1] == schedule.scan_key(blocks):
            for scan in held:
                found[scan] |= {block: path for block in blocks if block in order}
    return found


def reader_of_tests(schedule: Schedule, scan: str, n_cases: int | None) -> Callable[[str], StoredTests]:
    """It takes a block's key."""
    paths = find_tests(schedule, [scan])[scan]

    def read(block: str) -> StoredTests:
        if block not in paths:
            raise GxeflowError(f"{schedule.plan.paths.scanned}: some of the scan's tests are gone; run the study again")
        with open_file(paths[block], CHUNK_KIND) as file:
            stored, counts = file[scan][block], (schedule.plan.scans[scan].n_samples, n_cases)
            counts = json.loads(stored.attrs["samples"]) if "samples" in stored.attrs else counts
            passes, info = np.ones(len(stored), dtype=bool), np.full(len(stored), np.nan)
            if (quality := file.get(f"quality/{block}")) is not None:
                passes, info = quality["passes"][:], quality["info"][:]
            tested = Tested(ScanResults.of_stored(stored[:]), info, *counts)
            return StoredTests(passes, tested, json.loads(file.attrs["provenance"]))

    return read


# The files for users


@stored_as("Digest")
@dataclass(frozen=True)
class ScanSummary:
    """`files` has the names that the scan's files get in `scan/`, in the order of their numbers.

    `qc_notes` say what passed the QC that it applied, and are the same for every scan.
    """

    files: list[str]
    leads: list[dict[str, Any]]
    inflation: list[dict[str, Any]]
    notes: list[str]
    warnings: list[str]
    withheld: dict[str, int]
    emulated: bool
    qc_notes: list[str] = field(default_factory=list)


@stored_as("Lent")
@dataclass(frozen=True)
class Lent:
    """The numbered files that have been moved to `scan/`, each with its name there, its size and its time."""

    files: dict[str, tuple[str, int, int]]


def numbered_file(plan: Plan, table: str, number: int) -> Path:
    """Named by a key until it is published, since users' names cannot be trusted in a rule."""
    return plan.path(SCAN_TABLE(table), f".file{number}")


def publish(plan: Plan, summaries: Mapping[str, ScanSummary]) -> None:
    """Move the scans' files into `scan/`, and earlier ones back. Copies would double the disk that they take."""
    paths, folder, lent = plan.paths, numbered_file(plan, "any", 0).parent, _still_lent(plan)
    wanted = {
        numbered_file(plan, table, number).name: name
        for table, summary in summaries.items()
        for number, name in enumerate(summary.files)
    }
    staying = {own: name for own, name in lent.items() if wanted.get(own) == name and not (folder / own).exists()}
    for own in lent.keys() - staying.keys():
        if not (folder / own).exists():
            _move(paths.scans / lent[own], folder / own)
    replace_published(paths, paths.scans, wanted.values(), keep=staying.values())
    states = {own: (paths.scans / name if own in staying else folder / own).stat() for own, name in wanted.items()}
    write_record(paths.lent, Lent({own: (wanted[own], one.st_size, one.st_mtime_ns) for own, one in states.items()}))
    for own in wanted.keys() - staying.keys():
        _move(folder / own, paths.scans / wanted[own])


def forget_lost_tables(plan: Plan) -> None:
    """Have a scan's files written again if one has been deleted, unpacked or edited, and its tests if they are gone."""
    lent, lost = _still_lent(plan), []
    for table, scan in plan.scan_tables.items():
        if (summary := plan.path(SCAN_TABLE(table))).exists():
            files = [
                numbered_file(plan, table, number) for number in range(len(read_record(summary, ScanSummary).files))
            ]
            if all(file.exists() or file.name in lent for file in files):
                continue
            summary.unlink()
            plan.path(SUMMARIZE()).unlink(missing_ok=True)
        lost.append(plan.scans[scan].tested_by or scan)
    if lost and (schedule := Schedule(plan)).has_blocks:
        for scan, tested in find_tests(schedule, lost).items():
            for chunk, blocks in schedule.chunks.items():
                done = plan.path(SCAN(plan.scans[scan].scan_batch, chunk))
                if done.exists() and not tested.keys() >= set(blocks):
                    _set_aside(done, plan.paths.scanned)


def _set_aside(done: Path, folder: Path) -> None:
    """One of format version 1 holds other scans' tests."""
    with open_file(done, CHUNK_KIND) as file:
        has_tests = len(file) > 0
    if has_tests:
        _move(done, folder / done.name)
    else:
        done.unlink()


def _still_lent(plan: Plan) -> dict[str, str]:
    paths, found = plan.paths, {}
    for own, (name, *state) in read_record(paths.lent, Lent).files.items() if paths.lent.exists() else ():
        if (path := paths.scans / name).exists() and [path.stat().st_size, path.stat().st_mtime_ns] == state:
            found[own] = name
    return found


def _move(source: Path, target: Path) -> None:
    with atomic_path(target) as partial:
        shutil.move(source, partial)


def unused_tests(plan: Plan) -> list[Path]:
    """The files in which no scan of the plan has tests."""
    if not (schedule := Schedule(plan)).has_blocks:
        return []
    used = {path for tested in find_tests(schedule, plan.scans).values() for path in tested.values()}
    used |= {plan.path(SCAN(batch, chunk)) for batch in plan.scan_batches for chunk in schedule.chunks}
    folders = plan.path(SCAN("", "")).parent, plan.paths.scanned
    return [path for folder in folders for path in folder.glob("[!.]*.h5") if path not in used]
