"""Listing the related pairs: products of some variants rule out nearly all, and the rest are counted in full."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from gxeflow.analyses.kinship import MOST_CANDIDATES, MOST_VARIANTS, VARIANTS_AT_ONCE, FoundPairs, count_screened
from gxeflow.analyses.kinship.planes import Pairs, Screen, count_pairs, king_robust, most_telling, read_planes
from gxeflow.analyses.kinship.survey import random_samples
from gxeflow.arrays import evenly_spaced, length, round_up, spans
from gxeflow.cohort.relatives import THIRD_DEGREE
from gxeflow.errors import InputError
from gxeflow.genotypes.blocks import SampleRows, VariantSet, take_across
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.hardware import cpu_has_integer_products
from gxeflow.linalg.kernels import multiply_bytes
from gxeflow.linalg.kernels.cpu_pairs import HOMOZYGOUS, TWO
from gxeflow.progress import Progress

log = logging.getLogger(__name__)

MARGIN = 5  # standard deviations
FEW_VARIANTS = 5000
TILE_SAMPLES = {"cpu": 2048, "cuda": 16_384}
TILE_MULTIPLE = 32  # a card's integer products take no other shapes
PLACE = "key `samples.kinship`"
FIRST_DEGREE = 0.177  # the lowest kinship that KING counts as such
NOISE_SAMPLES, FEWEST_ABOVE_ZERO = 200, 100
TAIL_ALLOWANCE = 1.15  # LD makes the tail heavier than a normal one


class _TooManyPairs(InputError):
    """More pairs may be related than can be counted."""


def find_pairs(
    parts: Sequence[VariantSet], rows: SampleRows, lowest: float, allocation: Allocation, *, by_default: bool = False
) -> FoundPairs:
    """Find the pairs of samples whose kinship is above `lowest`. `parts` must lie on the autosomes.

    Where nobody asked for them, the limit rises with the noise, and pairs that cannot be resolved are no error.
    """
    if not by_default:
        return _pairs_above(parts, rows, lowest, allocation)
    parts = [part for part in parts if part.block.allele_counts]
    if (lowest := max(lowest, _reached_by_chance(parts, rows))) <= FIRST_DEGREE:
        with suppress(_TooManyPairs):
            return replace(_pairs_above(parts, rows, lowest, allocation), notes=[])
    none = np.empty(0, np.int64)
    return FoundPairs(none, none, np.empty(0), none, none, none, sum(map(len, parts)), [], lowest, are_resolved=False)


def _reached_by_chance(parts: Sequence[VariantSet], rows: SampleRows) -> float:
    """Give the kinship that one sample in two hundred would have with some stranger.

    Ancestry only lowers a kinship, so the noise is taken from those above 0.
    """
    n_samples, threads, some = (
        len(next(iter(rows.values()))),
        torch.get_num_threads(),
        random_samples(rows, NOISE_SAMPLES),
    )
    planes = read_planes(most_telling(parts, some, count_screened(n_samples), threads)[0], some, threads)
    first, second = np.triu_indices(len(planes), 1)
    kinship = king_robust(count_pairs(np.zeros((len(first), 5), np.int32), planes, (first, second), threads))
    noise = np.median(kinship[kinship > 0]) / ndtri(0.75) if (kinship > 0).sum() >= FEWEST_ABOVE_ZERO else 0
    return float(TAIL_ALLOWANCE * noise * -ndtri(0.005 / n_samples))


def _pairs_above(parts: Sequence[VariantSet], rows: SampleRows, lowest: float, allocation: Allocation) -> FoundPairs:
    for file in (part.files[key] for part in parts for key in part.pieces):
        if not file.allele_counts:
            raise InputError("holds other values than counts of alleles, so it gives no kinship", file=file.name)
    if not (n_variants := sum(map(len, parts))):
        raise InputError("`auto` needs variants on the autosomes, and there are none", place=PLACE)
    if n_variants > MOST_VARIANTS:
        parts, n_variants = take_across(parts, np.array(evenly_spaced(n_variants, MOST_VARIANTS))), MOST_VARIANTS
    first, second = _candidates(parts, rows, lowest, allocation)
    involved, places = np.unique([first, second], return_inverse=True)
    counts, threads = np.zeros((len(first), 5), np.int32), torch.get_num_threads()
    own, progress = {key: one[involved] for key, one in rows.items()}, Progress(log, "Counting", "variants", n_variants)
    for run in spans(n_variants, VARIANTS_AT_ONCE) if len(first) else ():
        planes = read_planes(take_across(parts, np.arange(run.start, run.stop)), own, threads)
        count_pairs(counts, planes, (places[0], places[1]), threads)
        progress.advance(length(run))
    kinship = king_robust(counts)
    listed = np.flatnonzero(kinship > lowest)
    notes = []
    if n_variants < FEW_VARIANTS:
        notes.append(
            f"kinship from only {n_variants:,} variants is so noisy that unrelated pairs can pass for relatives"
        )
    both, opposite, called = counts[listed, 2:].T.astype(np.int64)
    return FoundPairs(
        first[listed],
        second[listed],
        kinship[listed],
        called,
        both,
        opposite,
        n_variants,
        notes,
        lowest,
        are_resolved=True,
    )


def _candidates(parts: Sequence[VariantSet], rows: SampleRows, lowest: float, allocation: Allocation) -> Pairs:
    """The pairs that pass the screen, in ascending order, with the earlier sample of each first."""
    n_samples, threads = len(next(iter(rows.values()))), torch.get_num_threads()
    wanted = count_screened(n_samples) * (THIRD_DEGREE / max(lowest, THIRD_DEGREE / 4)) ** 2
    chosen, spread = most_telling(parts, rows, int(wanted), threads)
    planes, n_chosen = read_planes(chosen, rows, threads), sum(map(len, chosen))
    screen = Screen.of(planes, n_chosen, lowest - MARGIN * spread, allow_for_gaps=True)
    has_products = bool(allocation.devices) or cpu_has_integer_products()
    progress, found, count = Progress(log, "Comparing", "samples", len(screen.order)), [np.empty(0, np.int64)], 0
    for done, (one, other) in _by_products(screen, allocation) if has_products else screen.by_bit_counts(threads):
        found.append(np.minimum(one, other) * len(planes) + np.maximum(one, other))
        if (count := count + len(one)) > MOST_CANDIDATES:
            raise _TooManyPairs(
                f"over {MOST_CANDIDATES:,} pairs may be related, which is more than `auto` takes. Too few variants, "
                "or many missing calls, do that; else name a table from KING or PLINK 2",
                place=PLACE,
            )
        progress.advance(done)
    log.debug("%d variants leave %d pairs to be counted", n_chosen, count)
    first, second = np.divmod(np.sort(np.concatenate(found)), len(planes))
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
