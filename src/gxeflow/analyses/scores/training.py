"""Whether a score's weights were trained on the samples that it is tested in.

A variant's effect in these samples is its true one plus their own noise, which weights from elsewhere cannot know. So
what the weights leave of the effects is a χ² or more. Far less shows that the weights have that noise in them.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtr

from gxeflow.analyses.scan.centred import Centred
from gxeflow.analyses.scan.family import TraitModel
from gxeflow.analyses.scores.matching import Matched
from gxeflow.analyses.statistics import weighted_gram
from gxeflow.arrays import Floats, evenly_spaced
from gxeflow.genotypes.blocks import SampleRows, VariantSet, take_across

MOST_VARIANTS, FEWEST_DIRECTIONS, LEAST_VARIANCE = 200, 10, 0.1
BY_CHANCE = 1e-6
TRAINED_HERE = (
    "its weights follow these samples' own noise, so they were trained on them, and would always seem to interact"
)


def follows_the_noise(score: Matched, blocks: Sequence[VariantSet], rows: SampleRows, model: TraitModel) -> bool:
    """Try the weights as main effects, and as interactions with each term. `rows` has the model's samples."""
    some = evenly_spaced(len(score.variants), MOST_VARIANTS)
    values = np.vstack([run for part in take_across(blocks, score.variants[some]) for run in part.values(rows)])
    g, design = Centred(values, [slice(0, values.shape[1])]).written_out(values.dtype).T, model.design
    for of_term in model.family.scores(design, model.fit, np.insert(design.terms, 0, 1, axis=1))[0].T:
        gram = np.dot(g.T, g).astype(float) * np.mean(of_term**2)
        # Where many samples share the noise, each one's own square is the better guide.
        gram = weighted_gram(g, of_term**2) if _effective_size(of_term) > 10 * len(some) else gram
        if _is_too_close(np.dot(of_term, g), gram, score.slopes[some]):
            return True
    return False


def _effective_size(scores: Floats) -> float:
    return float(np.sum(scores**2) ** 2 / np.sum(scores**4))


def _is_too_close(sums: Floats, gram: Floats, slopes: Floats) -> bool:
    deviations = np.sqrt(gram.diagonal()).clip(1e-150)
    sizes, directions = np.linalg.eigh(gram / np.outer(deviations, deviations))
    whitening = directions[:, sizes > LEAST_VARIANCE] / np.sqrt(sizes[sizes > LEAST_VARIANCE])
    z = (sums / deviations) @ whitening
    if len(z) < FEWEST_DIRECTIONS:
        return False
    # The weights as each variant's own effect; then also as joint effects, and with what a lasso takes from each.
    signs = np.sign(slopes)
    shapes = whitening.T @ np.column_stack([slopes * deviations, gram @ slopes / deviations, signs, signs / deviations])
    shapes /= np.linalg.norm(shapes, axis=0).clip(1e-150)
    fits = ((own, *np.linalg.lstsq(own, z, rcond=1e-8)) for own in (shapes[:, :1], shapes))
    return any(chdtr(len(z) - rank, np.sum((z - own @ beta) ** 2)) < BY_CHANCE for own, beta, _, rank, _ in fits)
