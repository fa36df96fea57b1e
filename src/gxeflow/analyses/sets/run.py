"""Testing many sets for several traits, with one read of their variants."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from gxeflow.analyses.scan.family import TraitModel
from gxeflow.analyses.sets import NUMBERS, TestedSets
from gxeflow.analyses.sets.lists import SetList
from gxeflow.analyses.sets.model import SetModel
from gxeflow.analyses.units import units_of
from gxeflow.arrays import Floats, Integers, filled_in_turn
from gxeflow.genotypes.blocks import SampleRows, VariantSet, take_across
from gxeflow.genotypes.carriers import rare_copies
from gxeflow.genotypes.quality import Judge
from gxeflow.threads import in_processes, in_threads

VARIANTS_AT_ONCE = 5000


def test_sets(
    listed: SetList,
    entries: Integers,
    models: Sequence[TraitModel],
    blocks: Sequence[VariantSet],
    rows: SampleRows,
    judge: Judge,
    highest: float,
    workers: int,
) -> list[TestedSets]:
    """Give each model's tests. `rows` has every genotyped sample, and `highest` is a variant's frequency."""
    sound = [model for model in models if not model.fit.failure]
    prepared = list(in_threads(SetModel, sound if len(entries) else [], workers))

    def of_run(run: list[int]) -> Floats:
        variants = np.unique(np.concatenate(list(map(listed.members, run))))
        copies, found = rare_copies(take_across(blocks, variants), rows, judge, highest), []
        for model, own in zip(sound, prepared, strict=True):
            of_members = copies[:, np.flatnonzero(model.members)]
            parts = (of_members[np.searchsorted(variants, listed.members(entry))].tocoo() for entry in run)
            found.append([own.test(part.row, part.col, part.data) for part in parts])
        return np.array(found, float)

    sizes = dict(zip(entries.tolist(), np.diff(listed.offsets)[entries].tolist(), strict=True))
    runs = filled_in_turn(sizes, VARIANTS_AT_ONCE) if sound else []
    shares = [own for own in np.array_split(np.arange(len(runs)), workers) if len(own)]

    def of_share(share: Integers) -> list[Floats]:
        return [of_run(runs[number]) for number in share]

    with threadpool_limits(1):  # a set's matrices are too small for threads
        by_share = in_processes([partial(of_share, share) for share in shares], workers)
    none = np.empty((len(sound), 0, len(NUMBERS)))
    found = iter(np.concatenate([none, *(run for own in by_share for run in own)], 1))
    return [
        TestedSets(np.empty(0), {}, model.fit.failure)
        if model.fit.failure
        else TestedSets(next(found), units_of(model))
        for model in models
    ]
