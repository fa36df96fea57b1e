"""Listing the related pairs: products of some variants rule out nearly all, and the rest are counted in full."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from gxeflow.analyses.kinship import MOST_CANDIDATES, MOST_VARIANTS, VARIANTS_AT_ONCE, FoundPairs, count_screened
from gxeflow.analyses.kinship.measure import Screen, inbred_yardsticks, kinship_of
from gxeflow.analyses.kinship.planes import (
    Pairs,
    Planes,
    count_pairs,
    most_telling,
    read_planes,
    sound_variants,
    with_two_copies,
)
from gxeflow.arrays import Floats, evenly_spaced, length, round_up, spans
from gxeflow.cohort.relatives import THIRD_DEGREE
from gxeflow.errors import InputError
from gxeflow.genotypes.autosomes import Ends, diploid_variants
from gxeflow.genotypes.blocks import SampleRows, VariantSet, take_across
from gxeflow.genotypes.reader import Genotypes
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.hardware import cpu_has_integer_products
from gxeflow.linalg.kernels import multiply_bytes
from gxeflow.linalg.kernels.cpu_pairs import HOMOZYGOUS, TWO
from gxeflow.progress import Progress

log = logging.getLogger(__name__)

MARGIN = 5  # standard deviations
TILE_SAMPLES = {"cpu": 2048, "cuda": 16_384}
TILE_MULTIPLE = 32  # a card's integer products take no other shapes
PLACE = "key `samples.kinship`"
FIRST_DEGREE, COPIES = 0.177, 0.45  # the lowest kinships of such pairs
NOISE_SAMPLES, FEWEST_ABOVE_ZERO = 200, 100
TAIL_ALLOWANCE = 1.15  # LD makes the tail heavier than a normal one


class _TooManyPairs(InputError):
    """More pairs may be related than can be counted."""


def find_pairs(
    files: Mapping[str, Genotypes], rows: SampleRows, lowest: float, allocation: Allocation, *, by_default: bool = False
) -> FoundPairs:
    """Find the pairs of samples whose kinship is above `lowest`, and above what noise gives strangers.

    Where nobody asked for them, genotypes that give no kinship are no error, and close relatives must all be shown.
    """
    parts = with_two_copies(diploid_variants({key: file for key, file in files.items() if file.allele_counts}), rows)
    threads = torch.get_num_threads()
    for file in (file for file in files.values() if not (file.allele_counts or by_default)):
        raise InputError("holds other values than counts of alleles, so it gives no kinship", file=file.name)
    if not (n_variants := sum(map(len, parts))):
        raise InputError("`auto` needs variants on the autosomes, and there are none", place=PLACE)
    if n_variants > MOST_VARIANTS:
        parts = take_across(parts, np.array(evenly_spaced(n_variants, MOST_VARIANTS)))
    wanted = count_screened(len(next(iter(rows.values())))) * (THIRD_DEGREE / max(lowest, THIRD_DEGREE / 4)) ** 2
    chosen, spread = most_telling(parts, rows, int(wanted), threads)
    planes, n_chosen = read_planes(chosen, rows, threads), sum(map(len, chosen))
    yardsticks = inbred_yardsticks(planes, threads)
    lowest = max(lowest, _reached_by_chance(planes, yardsticks, is_long=Ends.of(files).is_long))
    if lowest <= (FIRST_DEGREE if by_default else COPIES):
        screen = Screen.of(planes, n_chosen, lowest - MARGIN * spread, yardsticks, allow_for_gaps=True)
        with suppress(*[_TooManyPairs] * by_default):
            candidates = _candidates(screen, allocation)
            # Measured yardsticks hold only for the variants that they were measured on.
            counted = (
                chosen if yardsticks is not None or not len(candidates[0]) else sound_variants(parts, rows, threads)
            )
            return _pairs_above(lowest, candidates, counted, rows, yardsticks)
    none = np.empty(0, np.int64)
    return FoundPairs(none, none, np.empty(0), none, none, none, n_chosen, lowest, are_resolved=False)


def _reached_by_chance(planes: Planes, yardsticks: Floats | None, *, is_long: bool) -> float:
    """Give the kinship that one sample in two hundred would have with some stranger.

    The noise shows in how the two halves of the variants differ, which ancestry and relatives hardly change. Unless
    the genome `is_long`, LD joins the halves, and all kinship above 0 is taken for noise.
    """
    some = np.random.default_rng(0).permutation(len(planes))[:NOISE_SAMPLES]
    first, second = np.triu_indices(len(some), 1)
    pairs, yardsticks = (first, second), None if yardsticks is None else yardsticks[some]
    one, other = (count_pairs(half.copy(), pairs, 1) for half in np.array_split(planes[some], 2, axis=2))
    of_one, of_other, whole = (kinship_of(counts, pairs, yardsticks) for counts in (one, other, one + other))
    if not (is_known := np.isfinite(of_one) & np.isfinite(of_other)).any():
        return math.inf if len(first) else 0
    differences, whole = (of_one[is_known] - of_other[is_known]) / 2, whole[is_known]
    deviation = np.median(np.abs(differences - np.median(differences)))
    if not is_long and (whole > 0).sum() >= FEWEST_ABOVE_ZERO:
        deviation = max(deviation, np.median(whole[whole > 0]))
    return float(TAIL_ALLOWANCE * deviation / ndtri(0.75) * -ndtri(0.005 / len(planes)))


def _pairs_above(
    lowest: float, candidates: Pairs, parts: Sequence[VariantSet], rows: SampleRows, yardsticks: Floats | None
) -> FoundPairs:
    (first, second), n_variants, threads = candidates, sum(map(len, parts)), torch.get_num_threads()
    involved, places = np.unique(candidates, return_inverse=True)
    counts = np.zeros((len(first), 5), np.int32)
    own, progress = {key: one[involved] for key, one in rows.items()}, Progress(log, "Counting", "variants", n_variants)
    for run in spans(n_variants, VARIANTS_AT_ONCE) if len(first) else ():
        planes = read_planes(take_across(parts, np.arange(run.start, run.stop)), own, threads)
        counts += count_pairs(planes, (places[0], places[1]), threads)
        progress.advance(length(run))
    kinship = kinship_of(counts, candidates, yardsticks)
    listed = np.flatnonzero(kinship > lowest)
    both, opposite, called = counts[listed, 2:].T.astype(np.int64)
    pairs = first[listed], second[listed], kinship[listed]
    return FoundPairs(*pairs, called, both, opposite, n_variants, lowest, are_resolved=True)


def _candidates(screen: Screen, allocation: Allocation) -> Pairs:
    """The pairs that pass the screen, in ascending order, with the earlier sample of each first."""
    n_samples, threads = len(screen.planes), torch.get_num_threads()
    has_products = bool(allocation.devices) or cpu_has_integer_products()
    progress, found, count = Progress(log, "Comparing", "samples", len(screen.order)), [np.empty(0, np.int64)], 0
    for done, (one, other) in _by_products(screen, allocation) if has_products else screen.by_bit_counts(threads):
        found.append(np.minimum(one, other) * n_samples + np.maximum(one, other))
        if (count := count + len(one)) > MOST_CANDIDATES:
            raise _TooManyPairs(
                f"over {MOST_CANDIDATES:,} pairs may be related, which is more than `auto` takes. Too few variants, "
                "or many missing calls, do that; else name a table from KING or PLINK 2",
                place=PLACE,
            )
        progress.advance(done)
    log.debug("%d pairs are left to be counted", count)
    first, second = np.divmod(np.sort(np.concatenate(found)), n_samples)
    return first, second


def _by_products(screen: Screen, allocation: Allocation) -> Iterator[tuple[int, Pairs]]:
    """Yield the pairs that pass, as `Screen.by_bit_counts` does, but from matrix products."""
    device, width = allocation.device, 64 * screen.planes.shape[2]
    room = min(allocation.card_bytes, default=math.inf) / 2
    most = min(TILE_SAMPLES[device.type], room / (8 * width), math.sqrt(room / 20))
    tiles = spans(len(screen.order), round_up(int(most) or 1, TILE_MULTIPLE))
    terms = screen.scale, screen.as_earlier, screen.as_later
    scale, as_earlier, as_later = (torch.from_numpy(term).to(device) for term in terms)
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    spread = torch.from_numpy(bits.view(np.int64)[:, 0]).to(device)  # a byte for each bit of a byte
    planes = torch.from_numpy(screen.planes[screen.order, : TWO + 1].view(np.uint8))

    def centred(samples: slice) -> Tensor:
        own = planes[samples].to(device)
        homozygous, two = (spread[own[:, plane].int()].view(torch.int8) for plane in (HOMOZYGOUS, TWO))
        return torch.nn.functional.pad(two.mul_(2).sub_(homozygous), (0, 0, 0, -len(own) % TILE_MULTIPLE))

    for number, rows in enumerate(tiles):
        left = centred(rows)
        for columns in tiles[number:]:
            products = multiply_bytes(left, left if columns == rows else centred(columns))
            excess = (products[: length(rows), : length(columns)] * scale[columns]).mul_(scale[rows, None])
            earlier, later = (excess.sub_(as_later[columns]) > as_earlier[rows, None]).nonzero().cpu().numpy().T
            completed = length(rows) if columns == tiles[-1] else 0
            yield completed, screen.pairs_at(earlier + rows.start, later + columns.start)
