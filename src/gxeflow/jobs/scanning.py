"""Testing blocks of variants: the one loop that the `scan` job and the Python function share, and that job."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses.scan.family import TraitModel
from gxeflow.analyses.scan.null_model import NullDesign, NullFit
from gxeflow.analyses.scan.scanner import Planned, Scanned, scan_blocks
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
from gxeflow.threads import Background, in_threads, job_threads, once


class Prepared(NamedTuple):
    """Where the loop finds what was made before it: in memory, or in the store of pieces."""

    models: NullModels
    design: Callable[[NullModel], NullDesign]
    fit: Callable[[NullModel], NullFit]
    prediction: Callable[[Prediction, str | None], NDArray[np.floating[Any]]]
    males: Callable[[FindMales], Males]


def scan(task: Scan, scope: Scope) -> None:
    """Make the tests that are not stored yet. They are stored as they are made, so a rerun passes over them."""
    pieces, lacking = scope.pieces, dict[tuple[Part, ...], list[ScanTests]]()
    models = null_models(scope, task.tests[0].null)
    stored_before = partial(read_null_fit, pieces), partial(read_prediction, pieces), partial(read_males, scope)
    prepared = Prepared(models, models.design, *stored_before)
    for tests in task.tests:
        parts = tuple(part for part in task.parts if part.key not in pieces.find(tests))
        if parts and prepared.fit(tests.null).failure is None:
            lacking.setdefault(parts, []).append(tests)
    if lacking:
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

    present = rows[lacking] >= 0 if lacking else None

    def model_of(tests: ScanTests, design: NullDesign) -> TraitModel:
        if lacking or tests.prediction or males:
            prediction = prepared.prediction(tests.prediction, chromosome) if tests.prediction else None
            model = prepared.models.refitted(tests.null, design, present, prediction, males.is_male if males else None)
        else:
            model = prepared.models.model(tests.null, design, prepared.fit(tests.null))
        sizes[tests] = {"n": int(model.members.sum()), **model.fit.counts}
        _ = model.design.by_sample  # here, as the one thread that feeds the device would take long over visits
        return model

    def models_of(chosen: list[ScanTests]) -> Iterator[TraitModel]:
        """Models that have the same design get one object, and so can share its products."""
        shared = {tests.null.design_key: once(partial(prepared.design, tests.null)) for tests in chosen}
        designs = {tests: shared[tests.null.design_key] for tests in chosen}
        return in_threads(lambda tests: model_of(tests, designs.pop(tests)()), chosen, job_threads())

    def planned(tests: ScanTests) -> Planned:
        members = data.members(tests.null.predictors.samples)
        return Planned(tests.n_weights, members if present is None else members & present, tests.stratum)

    options = first.null.options.values | {"lead_p": first.exact_below, "tests": first.further}
    settings = options, first.qc.values, allocation, qc_rows, males.doses(1) if males else None
    runs = list[Scanned[ScanTests]]()
    for found in scan_blocks(list(blocks.values()), rows, {one: planned(one) for one in scans}, models_of, *settings):
        runs.append(found)
        if found.run.stop == (part := parts[found.block]).block.n_variants:
            qualities = [run.quality for run in runs if run.quality]
            results = {tests: [run.results[tests] for run in runs] for tests in found.results}
            yield TestedBlock(part, Quality.concatenate(qualities) if qualities else None, results, sizes)
            runs = []
