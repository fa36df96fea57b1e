"""A bounded look at the genotypes, for what no estimate would show: relatives that no table lists, and the LD."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses.kinship import FEWEST_SURVEYED
from gxeflow.analyses.kinship.measure import Screen, inbred_yardsticks, kinship_of
from gxeflow.analyses.kinship.planes import count_pairs, most_telling, read_planes, with_two_copies
from gxeflow.arrays import Floats, Integers, evenly_spaced
from gxeflow.genotypes.autosomes import END_SHARE, Ends
from gxeflow.genotypes.blocks import SampleRows, VariantSet, take_across

SUSPECTING_VARIANTS, CONFIRMING_VARIANTS = 2048, 4096
SUSPECTED = (0.125, 0.177, 0.25)  # the higher levels serve where variants are few
# A sample's kinships with all the others add up to this on average if one in 25 has a sibling.
NOTABLE_KINSHIP = 0.01
PAIRS_FOR_EACH_SAMPLE = 200  # are compared, so that at that level eight pairs of siblings are met
CORRELATED_SAMPLES, CORRELATED_VARIANTS, MOST_DIRECTIONS, FEWEST_DIRECTIONS = 2000, 400, 100, 40
NOTABLE_CORRELATION = 1.75  # times what chance gives
LD_WINDOWS, LD_WINDOW, LD_SAMPLES, LD_CENTRES = 8, 2048, 1000, 128


def has_relatives(genome: Ends, rows: SampleRows, threads: int) -> bool | None:
    """Say whether enough of the samples seem to be related, or give None if too few variants are sound to show it.

    Relatives are alike at both ends of the genome. Chance and LD make samples alike at only one. Unless the genome
    is long, LD may reach from end to end, and only close pairs count.
    """
    if min(genome.sizes) < END_SHARE * FEWEST_SURVEYED:
        return False
    n_samples = len(next(iter(rows.values())))
    n_examined = min(n_samples, math.isqrt(2 * PAIRS_FOR_EACH_SAMPLE * n_samples))
    examined, counts = random_samples(rows, n_examined), (SUSPECTING_VARIANTS, CONFIRMING_VARIANTS)
    offered = [with_two_copies(end, examined) for end in genome.parts]
    ends = [most_telling(end, examined, count, threads)[0] for end, count in zip(offered, counts, strict=True)]
    if min(sum(map(len, end)) for end in ends) < FEWEST_DIRECTIONS:
        return None
    directions = [_directions(end, random_samples(rows, CORRELATED_SAMPLES)) for end in ends]
    if min(own.shape[1] for own in directions) < min(FEWEST_DIRECTIONS, n_samples / 2):
        return False  # a few haplotypes are all that there is
    enough = max(1, NOTABLE_KINSHIP * n_examined**2 / (2 * n_samples))
    has_families = genome.is_long and _correlation(*directions) >= NOTABLE_CORRELATION
    return has_families or _confirmed_kinship(ends, examined, threads) >= enough


def random_places(n_samples: int, most: int) -> Integers:
    """Choose at most `most` samples at random, not evenly spaced, as a family's members often stand together."""
    return np.sort(np.random.default_rng(0).permutation(n_samples)[:most])


def random_samples(rows: SampleRows, most: int) -> SampleRows:
    chosen = random_places(len(next(iter(rows.values()))), most)
    return {key: own[chosen] for key, own in rows.items()}


def _confirmed_kinship(ends: Sequence[Sequence[VariantSet]], rows: SampleRows, threads: int) -> float:
    """The kinships at one end, summed over the pairs that seem related at the other. Any ancestry only lowers it."""
    measured = [
        (planes, inbred_yardsticks(planes, threads)) for planes in (read_planes(end, rows, threads) for end in ends)
    ]
    (suspecting, its_yardsticks), totals = measured[0], np.zeros(len(SUSPECTED))
    screen = Screen.of(suspecting, sum(map(len, ends[0])), SUSPECTED[0], its_yardsticks, allow_for_gaps=False)
    for _, pairs in screen.by_bit_counts(threads):
        suspected, confirmed = (kinship_of(count_pairs(planes, pairs, 1), pairs, own) for planes, own in measured)
        totals += [confirmed[(suspected > level) & np.isfinite(confirmed)].sum() for level in SUSPECTED]
    return float(totals.max())


def _directions(end: Sequence[VariantSet], rows: SampleRows) -> Floats:
    """The leading principal components [samples, directions] of some of the variants, as unit vectors."""
    parts = take_across(end, np.array(evenly_spaced(sum(map(len, end)), CORRELATED_VARIANTS)))
    values, _ = _centred(parts, rows)
    sizes, vectors = np.linalg.eigh((values @ values.T).astype(float))
    leading = np.flatnonzero(sizes > 1e-4 * sizes[-1])[::-1][:MOST_DIRECTIONS]
    return values.T @ vectors[:, leading] / np.sqrt(sizes[leading])


def _correlation(one: Floats, other: Floats) -> float:
    """The median squared canonical correlation of the two ends, over that with the samples' signs drawn at random.

    It shows large families where variants are too few to show pairs. Ancestry raises only the first few correlations.
    """
    if (width := min(one.shape[1], other.shape[1], len(one) // 8)) < FEWEST_DIRECTIONS:
        return 1
    signs = np.vstack([np.ones(len(one)), np.random.default_rng(0).choice([-1, 1], (4, len(one)))])
    real, *random = (np.median(np.linalg.svdvals(one[:, :width].T * own @ other[:, :width])) ** 2 for own in signs)
    return float(real / np.mean(random))


def _centred(parts: Sequence[VariantSet], rows: SampleRows) -> tuple[NDArray[np.float32], Floats]:
    """The centred genotypes [variants, samples], with 0 for a missing call, and the variants' means."""
    values = np.concatenate([run for part in parts for run in part.values(rows)], dtype=np.float32)
    is_called = ~np.isnan(values)
    means = np.nansum(values, 1) / np.maximum(1, is_called.sum(1))
    return np.where(is_called, values - means[:, None].astype(np.float32), 0), means


def mean_ld_score(blocks: Sequence[VariantSet], rows: SampleRows, lowest_maf: float) -> float:
    """A variant's sum of r² with its neighbours and itself, in a few windows."""
    rows, scores = random_samples(rows, LD_SAMPLES), [np.ones(1)]
    for block in (blocks[number] for number in evenly_spaced(len(blocks), LD_WINDOWS)):
        start = max(0, len(block) - LD_WINDOW) // 2
        values, means = _centred([block.part(slice(start, start + LD_WINDOW))], rows)
        is_common = (np.minimum(means, 2 - means) >= 2 * lowest_maf) | (not block.block.allele_counts)
        values = values[is_common & values.any(1)]
        values /= np.linalg.norm(values, axis=1, keepdims=True)
        squares = (values[evenly_spaced(len(values), LD_CENTRES)] @ values.T) ** 2
        scores.append((squares - (1 - squares) / (values.shape[1] - 2)).sum(1))
    return max(1.0, float(np.concatenate(scores).mean()))
