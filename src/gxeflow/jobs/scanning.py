"""Testing blocks of variants: the one loop that the `scan` job and the Python function share, and that job."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses.scan.cost import weight_bytes
from gxeflow.analyses.scan.family import TraitModel
from gxeflow.analyses.scan.null_model import NullDesign, NullFit
from gxeflow.analyses.scan.scanner import WEIGHTS_SHARE, Scanned, scan_blocks
from gxeflow.arrays import filled_in_turn
from gxeflow.genotypes.blocks import USUAL_BLOCK_SIZE, VariantSet
from gxeflow.genotypes.quality import Quality
from gxeflow.genotypes.sex import Males
from gxeflow.jobs.predictions import read_prediction
from gxeflow.jobs.prepare import null_models, read_males, read_null_fit
from gxeflow.linalg.allocation import Allocation
from gxeflow.pipeline.null_models import NullModels
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.stored_tests import TestedBlock, store_tests
from gxeflow.pipeline.tasks import FindMales, NullModel, Part, Prediction, Scan, ScanTests
from gxeflow.threads import Background, in_threads, job_threads


class Prepared(NamedTuple):
    """Where the loop finds what was made before it: in memory, or in the store of pieces."""

    models: NullModels
    designs: Callable[[Iterable[NullModel]], Mapping[NullModel, NullDesign]]
    fit: Callable[[NullModel], NullFit]
    prediction: Callable[[Prediction, str | None], NDArray[np.floating[Any]]]
    males: Callable[[FindMales], Males]


def scan(task: Scan, scope: Scope) -> None:
    """Make the tests that are not stored yet. They are stored as they are made, so a rerun passes over them."""
    pieces, lacking = scope.pieces, dict[tuple[Part, ...], list[ScanTests]]()
    models = null_models(scope, task.tests[0].null)
    stored_before = partial(read_null_fit, pieces), partial(read_prediction, pieces), partial(read_males, scope)
    prepared = Prepared(models, models.designs, *stored_before)
    for tests in task.tests:
        parts = tuple(part for part in task.parts if part.key not in pieces.find(tests))
        if parts and prepared.fit(tests.null).failure is None:
            lacking.setdefault(parts, []).append(tests)
    if lacking:
        # Another job may have the card. One pass would hold all the designs anyway.
        first = next(iter(lacking.values()))
        if (
            sum(weight_bytes(one.null.predictors.n_samples, one.n_weights) for one in first)
            <= WEIGHTS_SHARE * scope.hardware.card_bytes
        ):
            prepared = prepared._replace(
                designs=partial(_taken_or_made, models.designs(one.null for one in first), models)
            )
        with scope.hardware.allocate() as allocation, Background() as writer:
            for parts, own in lacking.items():
                sizes, held = {part: part.block.n_variants for part in parts}, list[TestedBlock]()
                last_in_a_file = {run[-1] for run in filled_in_turn(sizes, USUAL_BLOCK_SIZE)}
                for block in test_blocks(own, dict(zip(parts, scope.blocks(parts), strict=True)), prepared, allocation):
                    held.append(block)
                    if block.part in last_in_a_file:
                        writer.start(store_tests, pieces, held, allocation.provenance)
                        held = []
            allocation.release_memory()
    stored = [pieces.find(tests) for tests in task.tests]
    scope.sign(task.receipt, (own[part.key] for own in stored for part in task.parts if part.key in own))


def _taken_or_made(
    made: dict[NullModel, NullDesign], models: NullModels, nulls: Iterable[NullModel]
) -> dict[NullModel, NullDesign]:
    wanted = list(nulls)
    return {null: made.pop(null) for null in set(wanted)} if made.keys() >= set(wanted) else models.designs(wanted)


def test_blocks(
    scans: Sequence[ScanTests], blocks: Mapping[Part, VariantSet], prepared: Prepared, allocation: Allocation
) -> Iterator[TestedBlock]:
    """Test the blocks for some of a study's scans. If those need several passes, a block comes once for each."""

    def own_models(part: Part) -> tuple[str | None, str | None]:
        """Name a block's file if that lacks samples, and its chromosome if that has predictions or doses of its own."""
        lacking = next((file.name for file in part.files if file.lacks_samples), None)
        is_halved = scans[0].halved and part.block.chromosome == "X"
        return lacking, part.block.chromosome if is_halved or any(one.prediction for one in scans) else None

    for (lacking, chromosome), alike in groupby(blocks, key=own_models):
        yield from _test_alike(scans, {part: blocks[part] for part in alike}, lacking, chromosome, prepared, allocation)


def _test_alike(
    scans: Sequence[ScanTests],
    blocks: Mapping[Part, VariantSet],
    lacking: str | None,
    chromosome: str | None,
    prepared: Prepared,
    allocation: Allocation,
) -> Iterator[TestedBlock]:
    first, data, parts, sizes = scans[0], prepared.models.data, list(blocks), dict[ScanTests, dict[str, int]]()
    files = {file for part in parts for file in part.files}
    rows, qc_rows = data.rows(files), data.rows(files, first.qc_samples) if first.qc_samples else None

    males = prepared.males(first.halved) if first.halved and chromosome == "X" else None

    def model_of(tests: ScanTests, design: NullDesign) -> TraitModel:
        if lacking or tests.prediction or males:
            prediction = prepared.prediction(tests.prediction, chromosome) if tests.prediction else None
            present, is_male = rows[lacking] >= 0 if lacking else None, males.is_male if males else None
            model = prepared.models.refitted(tests.null, design, present, prediction, is_male)
        else:
            model = prepared.models.model(tests.null, design, prepared.fit(tests.null))
        sizes[tests] = {"n": int(model.members.sum()), **model.fit.counts}
        return model

    def models_of(chosen: list[ScanTests]) -> Iterator[TraitModel]:
        designs = dict(prepared.designs(tests.null for tests in chosen))
        return in_threads(lambda tests: model_of(tests, designs.pop(tests.null)), chosen, job_threads())

    settings, runs = (
        (first.null.options.values | {"lead_p": first.exact_below, "tests": first.further}, first.qc.values),
        list[Scanned[ScanTests]](),
    )
    n_weights = {tests: tests.n_weights for tests in scans}
    doses = males.doses(1) if males else None
    scanned = scan_blocks(
        list(blocks.values()),
        rows,
        n_weights,
        models_of,
        *settings,
        allocation,
        qc_rows,
        doses,
        lambda one: one.stratum,
    )
    for found in scanned:
        runs.append(found)
        if found.run.stop == (part := parts[found.block]).block.n_variants:
            qualities = [run.quality for run in runs if run.quality]
            results = {tests: [run.results[tests] for run in runs] for tests in found.results}
            yield TestedBlock(part, Quality.concatenate(qualities) if qualities else None, results, sizes)
            runs = []
