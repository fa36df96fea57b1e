"""From the stored tests of scores and sets to their tables."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from gxeflow.analyses import sets
from gxeflow.analyses.scan.gwas_ssf import as_field
from gxeflow.analyses.sets.lists import SetList
from gxeflow.arrays import spans
from gxeflow.files.atomic import atomic_path
from gxeflow.files.formatting import Texts, format_lines
from gxeflow.files.hdf5 import read_arrays
from gxeflow.files.tsv import Row, write_tsv
from gxeflow.jobs.scores import read_matched, read_tested, read_values
from gxeflow.pipeline import results_beyond
from gxeflow.pipeline.keys import Keyed, digest
from gxeflow.pipeline.output_folder import first_failure
from gxeflow.pipeline.plan import PlannedScan
from gxeflow.pipeline.population import read_population
from gxeflow.pipeline.results import Tables
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.tasks import ScoreValues

SAMPLES_AT_ONCE = 20_000


def add_scores(schedule: Schedule, stratum: str | None, scope: Scope, tables: Tables) -> None:
    named, pieces = schedule.scores.named, scope.pieces
    files = {name: one.weights for name, one in named.items() if isinstance(one, ScoreValues)}
    matched = {name: read_matched(pieces, file) for name, file in files.items() if pieces.find(file)}
    results_beyond.add_matching_notes(matched, tables)
    for pair, tests in (own for own in schedule.scores.tests if own[0].stratum == stratum):
        stored = read_tested(pieces, tests)
        tested = {name: stored[score.key] for name, score in named.items() if score.key in stored}
        results_beyond.add_scores(pair, tested, matched, tables)
        if len(tested) < len(named):
            _add_unfinished(schedule, pair, tests, scope, tables)


def write_score_values(schedule: Schedule, scope: Scope, path: Path) -> None:
    population, named = read_population(schedule.plan, with_columns=False), schedule.scores.named
    ids, rows = population.ids, np.flatnonzero(population.selected())
    labels = {"FID": ids.fid if ids else None, "IID": ids.iid if ids else np.arange(1, population.n_samples + 1)}
    texts = {name: own for name, own in labels.items() if own is not None}
    stored = {name: one for name, one in named.items() if not isinstance(one, ScoreValues) or scope.pieces.find(one)}
    values = [read_values(scope.pieces, scope.data, one) for one in stored.values()]
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write(("\t".join(map(as_field, [*texts, *stored])) + "\n").encode())
        for some in (rows[run] for run in spans(len(rows), SAMPLES_AT_ONCE)):
            fields = [Texts.of([as_field(str(one)) for one in own[some].tolist()]) for own in texts.values()]
            file.write(format_lines([*fields, *(own[some] for own in values)], np.ones(len(some), bool)).data)


def write_sets(schedule: Schedule, stratum: str | None, scope: Scope, tables: Tables, path: Path) -> None:
    listing, pieces, rows = schedule.sets.listing, scope.pieces, list[Iterator[Row]]()
    assert listing is not None
    listed = read_arrays(scope.path(listing.sets), SetList) if scope.paths.has(listing) else None
    entries = {digest(name): listing.entries_on(name, listed) for name in listing.chromosomes} if listed else {}
    for pair, tests in (own for own in schedule.sets.tests if own[0].stratum == stratum):
        if not listed or entries.keys() - pieces.find(tests).keys():
            _add_unfinished(schedule, pair, tests, scope, tables)
            continue
        parts = [pieces.read(tests, label, sets.TestedSets)[0] for label in entries]
        numbers = np.concatenate([part.numbers for part in parts])
        numbers = numbers if parts[0].refusal else numbers[np.concatenate(list(entries.values())).argsort()]
        rows.append(
            results_beyond.add_sets(pair, sets.TestedSets(numbers, parts[0].units, parts[0].refusal), listed, tables)
        )
    write_tsv(path, sets.COLUMNS, chain(*rows))


def _add_unfinished(schedule: Schedule, pair: PlannedScan, tests: Keyed, scope: Scope, tables: Tables) -> None:
    reason = first_failure(scope.paths, schedule.upstream([tests])) or "its jobs did not finish"
    tables["missing"].append(results_beyond.which_pair(pair) | {"reason": reason})
