"""The jobs that match the scores' files to the genotypes, work out each sample's scores, and test them."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cache, lru_cache, partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from gxeflow.analyses.scan.family import TraitModel
from gxeflow.analyses.scan.null_model import NullDesign, NullFit
from gxeflow.analyses.scores import TestedScore
from gxeflow.analyses.scores.matching import Matched, matched_or_refused
from gxeflow.analyses.scores.training import follows_the_noise
from gxeflow.arrays import Floats, spans
from gxeflow.files.hdf5 import open_file
from gxeflow.genotypes.blocks import VariantSet
from gxeflow.genotypes.index import VariantIndex
from gxeflow.linalg.memory import GB
from gxeflow.pipeline.null_models import NullModels
from gxeflow.pipeline.pieces import KIND, ONLY, Pieces, address
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.study_data import StudyData
from gxeflow.pipeline.tasks import (
    ComputeScores,
    FitScores,
    MatchScores,
    ScoreColumn,
    ScoreFile,
    ScoreTests,
    ScoreValues,
)
from gxeflow.threads import in_processes, in_threads, job_threads, one_blas_thread

if TYPE_CHECKING:
    from torch import Tensor

    from gxeflow.linalg.allocation import Allocation

Score = ScoreValues | ScoreColumn
SCORES_AT_ONCE = 128
CARD_BYTES_FOR_A_PAIR, PAIRS_FOR_A_STREAM = 12 * GB, 2
TESTED = "tested"  # all the pieces of a file are this one text, since a study may have ten thousand


def match_scores(task: MatchScores, scope: Scope) -> None:
    if lacking := [file for file in task.files if not scope.pieces.find(file)]:
        listed = lacking[0].blocks
        index, blocks = VariantIndex(scope.each_labels(listed.labels), listed.autosomes), scope.blocks(listed.parts)
        calls = [partial(matched_or_refused, one.file.path, one.assembly, index, blocks) for one in lacking]
        for file, found in zip(lacking, in_processes(calls, job_threads()), strict=True):
            if not file.file.has_changed:  # or the piece would outlive the job's failure
                scope.pieces.store(file, ONLY, found, {})
    scope.sign(task.receipt, (path for file in task.files for path in scope.pieces.find(file).values()))


def read_matched(pieces: Pieces, file: ScoreFile) -> Matched:
    return pieces.read(file, ONLY, Matched, lazily=True)[0]


def compute_scores(task: ComputeScores, scope: Scope) -> None:
    if lacking := [one for one in task.scores if not scope.pieces.find(one)]:
        matched = {one: read_matched(scope.pieces, one.weights) for one in lacking}
        with scope.hardware.allocate() as allocation:
            found = computed(matched, scope.blocks(lacking[0].weights.blocks.parts), scope.data, allocation)
        with scope.pieces.storing([(one, ONLY) for one in lacking], allocation.provenance) as file:
            file.update({address(one, ONLY): values for one, values in found.items()})
    scope.sign(task.receipt, (scope.pieces.find(one)[ONLY] for one in task.scores))


def computed(
    matched: Mapping[ScoreValues, Matched], blocks: Sequence[VariantSet], data: StudyData, allocation: "Allocation"
) -> dict[ScoreValues, Floats]:
    """Give each score of every genotyped sample. It is NaN for one that is left out, or if the score is refused."""
    from gxeflow.analyses.scores.values import score_values

    first, usable = next(iter(matched)), {score: own for score, own in matched.items() if not own.refusal}
    files, chosen = first.weights.blocks.files, data.members(first.samples) if first.samples else slice(None)
    found = {score: np.full(len(data.rows(files)[files[0].name]), np.nan) for score in matched}
    if usable:
        for score, values in zip(
            usable,
            score_values(blocks, data.rows(files, first.samples), list(usable.values()), allocation),
            strict=True,
        ):
            found[score][chosen] = values
    return found


def read_values(pieces: Pieces, data: StudyData, score: Score) -> Floats:
    if isinstance(score, ScoreColumn):
        return data.column(score.column)
    with pieces.opened(score, ONLY) as stored:
        return stored[()]


def fit_scores(task: FitScores, scope: Scope) -> None:
    pieces = scope.pieces
    wanted = {tests: [one for one in task.scores if one.key not in pieces.find(tests)] for tests in task.tests}
    if lacking := {tests: own for tests, own in wanted.items() if own}:
        blocks = scope.blocks(task.computed[0].weights.blocks.parts) if task.computed else []
        values_of, matched_of = cache(partial(read_values, pieces, scope.data)), partial(read_matched, pieces)
        with scope.hardware.allocate() as allocation:
            for tests, found in tested_scores(lacking, values_of, matched_of, blocks, scope.data, allocation):
                with pieces.storing([(tests, score.key) for score in found], allocation.provenance) as file:
                    file[TESTED] = json.dumps({score.key: vars(own) for score, own in found.items()})
    scope.sign(task.receipt, (pieces.find(tests)[one.key] for tests in task.tests for one in task.scores))


def read_tested(pieces: Pieces, tests: ScoreTests) -> dict[str, TestedScore]:
    """Read all that is stored of a pair, by the scores' keys."""
    found = dict[str, TestedScore]()
    for path in set(pieces.find(tests).values()):
        with open_file(path, KIND) as file:
            found |= {key: TestedScore(**own) for key, own in json.loads(file[TESTED][()]).items()}
    return found


def tested_scores(
    wanted: Mapping[ScoreTests, Sequence[Score]],
    values_of: Callable[[Score], Floats],
    matched_of: Callable[[ScoreFile], Matched],
    blocks: Sequence[VariantSet],
    data: StudyData,
    allocation: "Allocation",
) -> Iterator[tuple[ScoreTests, dict[Score, TestedScore]]]:
    """Test each pair's scores. The job and the Python function share this."""
    from gxeflow.analyses.scores.tested import ScoreTester, of_samples, stacked_on
    from gxeflow.linalg.parallel import STREAMS_ON_A_CARD, run_apart

    @lru_cache(1)
    def stacked(scores: tuple[Score, ...]) -> "Tensor":
        return stacked_on(allocation.device, list(map(values_of, scores)))

    def tested(
        tests: ScoreTests, scores: Sequence[Score], design: NullDesign, whole: TraitModel
    ) -> Iterator[TestedScore]:
        def is_trained_here(score: Score) -> bool:
            if isinstance(score, ScoreColumn):
                return False
            rows = data.rows(score.weights.blocks.files, tests.null.predictors.samples)
            return follows_the_noise(matched_of(score.weights), blocks, rows, whole)

        def fitted(model: TraitModel, places: list[int]) -> list[Callable[[], TestedScore]]:
            if model.fit.failure or not places:
                return [partial(TestedScore, refusal=model.fit.failure)] * len(places)
            own = of_samples(values[places], model.members)
            tester = ScoreTester(model, allocation.device, tests.checked_below)
            return tester(own, [partial(is_trained_here, scores[at]) for at in places])

        values = stacked(tuple(scores))
        has_gaps = of_samples(values.isnan(), whole.members).any(1).cpu().numpy()
        results = dict(zip(complete := np.flatnonzero(~has_gaps).tolist(), fitted(whole, complete), strict=True))
        for at in np.flatnonzero(has_gaps).tolist():
            (results[at],) = fitted(models.refitted(tests.null, design, ~np.isnan(values_of(scores[at])), None), [at])
        return in_threads(lambda at: results[at](), range(len(scores)), job_threads())

    models = NullModels(data, {})
    fits, found = models.fits(dict.fromkeys(tests.null for tests in wanted)), dict[ScoreTests, list[TestedScore]]()

    def test_pair(tests: ScoreTests, design: NullDesign, fit: NullFit) -> None:
        whole, scores = models.model(tests.null, design, fit), wanted[tests]
        runs = spans(len(scores), SCORES_AT_ONCE)
        found[tests] = [one for run in runs for one in tested(tests, scores[run], design, whole)]

    # One pair leaves a card idle for two thirds of its time, and other pairs can fill that.
    at_once = min(STREAMS_ON_A_CARD, 1 + min(allocation.card_bytes, default=0) // CARD_BYTES_FOR_A_PAIR)
    pairs = ((tests, design, fit) for null, design, fit in fits for tests in wanted if tests.null == null)
    while some := list(islice(pairs, PAIRS_FOR_A_STREAM * at_once if at_once > 1 else 1)):
        with one_blas_thread() if at_once > 1 else nullcontext():
            run_apart([partial(test_pair, *pair) for pair in some], allocation.device, at_once)
        yield from ((tests, dict(zip(wanted[tests], found.pop(tests), strict=True))) for tests, *_ in some)
