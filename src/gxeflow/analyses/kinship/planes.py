"""Samples' hard calls as planes of bits, and what is counted from those."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Flags, Floats, Integers, evenly_spaced, round_up, spans
from gxeflow.genotypes.blocks import SampleRows, VariantSet, take_across
from gxeflow.genotypes.encoding import Encoding, pack_codes, to_codes
from gxeflow.genotypes.ploidy import HaploidStretch
from gxeflow.genotypes.reader import Genotypes
from gxeflow.genotypes.sex import TELLING
from gxeflow.linalg.kernels import cpu_pairs
from gxeflow.linalg.kernels.cpu_pairs import VARIANTS_IN_WORD
from gxeflow.linalg.packing import CALLED_WITHIN
from gxeflow.threads import in_threads

Planes: TypeAlias = NDArray[np.uint64]
Values: TypeAlias = NDArray[np.floating[Any]]
Pairs: TypeAlias = tuple[Integers, Integers]

BYTES_AT_ONCE = 1 << 24
SAMPLES_FOR_FREQUENCIES, VARIANTS_FOR_CODING = 500, 200
OFFERED_FOR_EACH_CHOSEN = 3
PAIRS_AT_ONCE = 4096
MOST_UNCERTAIN = 0.2  # of a variant's dosages. Those that are left of a worse one are too often heterozygous
TOO_HETEROZYGOUS = 5  # standard errors. No ancestry or family does that, and a collapsed repeat does


def _runs(parts: Sequence[VariantSet]) -> Iterator[tuple[str, Genotypes, Integers]]:
    for part in parts:
        for key, places in part.pieces.items():
            step = round_up(BYTES_AT_ONCE // part.files[key].row_bytes + 1, VARIANTS_IN_WORD)
            yield from ((key, part.files[key], places[run]) for run in spans(len(places), min(step, 1024)))


def _hard_calls(file: Genotypes, values: Values) -> Values:
    """Take genotypes as hard calls. An uncertain dosage becomes a missing call, as in PLINK 2."""
    if file.encoding is Encoding.CALLS:
        return values
    calls = values.round()
    return np.where(np.abs(values - calls) <= CALLED_WITHIN, calls, np.nan)


def _assessed(file: Genotypes, values: Values) -> tuple[Floats, Floats, Flags]:
    """Give each variant's 2p(1 − p) and call rate, and whether it would leave strangers' kinship at 0."""
    calls = _hard_calls(file, values)
    called, given = (values.shape[1] - np.isnan(one).sum(1) for one in (calls, values))
    frequency = np.nansum(calls, 1) / np.maximum(1, 2 * called)
    expected = 2 * frequency * (1 - frequency)
    is_even = (calls == 1).sum(1) <= expected * (called + TOO_HETEROZYGOUS * np.sqrt(called))
    return expected, called / values.shape[1], is_even & (called >= (1 - MOST_UNCERTAIN) * given)


def _for_frequencies(rows: SampleRows) -> SampleRows:
    return {key: own[evenly_spaced(len(own), SAMPLES_FOR_FREQUENCIES)] for key, own in rows.items()}


def with_two_copies(parts: Sequence[VariantSet], rows: SampleRows) -> Sequence[VariantSet]:
    """Double genotypes that are coded 0 and 1, as those of haploids and inbred lines often are.

    As they stand, each 1 would be a heterozygous call, and all strangers would seem related.
    """
    some = _for_frequencies(rows)
    probed, expected = np.array(evenly_spaced(sum(map(len, parts)), VARIANTS_FOR_CODING), np.int64), 0.0
    for values in (run for part in take_across(parts, probed) for run in part.values(some)):
        if (values > 1 + CALLED_WITHIN).any():
            return parts
        expected += (np.nansum(values, 1) ** 2 / (4 * (~np.isnan(values)).sum(1)).clip(1)).sum()
    if expected <= TELLING:  # rare variants have no homozygotes either
        return parts

    def doubled(file: Genotypes) -> Genotypes:
        everyone = np.ones(file.n_samples, dtype=bool)
        return file.with_ploidy([HaploidStretch("", np.array([0, file.n_variants]), everyone, are_single=True)])

    return [replace(part, files={key: doubled(file) for key, file in part.files.items()}) for part in parts]


def sound_variants(parts: Sequence[VariantSet], rows: SampleRows, threads: int) -> list[VariantSet]:
    """Leave out the variants that are badly imputed, or far too often heterozygous."""
    return take_across(parts, np.flatnonzero(_assess_all(parts, rows, threads)[2]))


def _assess_all(parts: Sequence[VariantSet], rows: SampleRows, threads: int) -> Floats:
    some = _for_frequencies(rows)

    def assessed(run: tuple[str, Genotypes, Integers]) -> Floats:
        key, file, places = run
        return np.array(_assessed(file, file.values(places, some[key])))

    return np.hstack([np.empty((3, 0)), *in_threads(assessed, _runs(parts), threads)])


def read_planes(parts: Sequence[VariantSet], rows: SampleRows, threads: int) -> Planes:
    runs = list(_runs(parts))
    starts = np.cumsum([0, *(-(-len(places) // VARIANTS_IN_WORD) for *_, places in runs)]).tolist()
    planes = np.empty((len(next(iter(rows.values()))), 3, starts[-1]), np.uint64)

    def fill(number: int) -> None:
        key, file, places = runs[number]
        if file.encoding is Encoding.CALLS:
            cpu_pairs.fill_planes(planes, starts[number], file.read(places), rows[key])
        else:
            codes = to_codes(_hard_calls(file, file.values(places, rows[key])))
            assert codes is not None
            cpu_pairs.fill_planes(planes, starts[number], pack_codes(codes), np.arange(len(planes)))

    list(in_threads(fill, range(len(runs)), threads))
    return planes


def most_telling(
    parts: Sequence[VariantSet], rows: SampleRows, count: int, threads: int, *, for_kinship: bool = True
) -> tuple[list[VariantSet], float]:
    """Choose at most `count` common and well-called variants from all over the genome, and `for_kinship` sound ones.

    Also gives the standard deviation by which a kinship from them differs from that of all the variants.
    """
    n_variants = sum(map(len, parts))
    offered = np.array(evenly_spaced(n_variants, OFFERED_FOR_EACH_CHOSEN * count), np.int64)
    heterozygous, called, is_sound = _assess_all(take_across(parts, offered), rows, threads)
    n_offered, is_usable = len(offered), (is_sound > 0) | (not for_kinship)
    offered, heterozygous, called = offered[is_usable], heterozygous[is_usable], called[is_usable]
    chosen = np.sort(np.argsort(-heterozygous * called**10, kind="stable")[:count])
    own, weight = heterozygous[chosen], called[chosen] ** 2
    total, in_all = max(1, own @ weight), max(1, heterozygous @ called**2 * n_variants / max(1, n_offered))
    spread = np.sqrt((2 * own + 2 * own**2) @ weight * max(0, 1 - total / in_all)) / (4 * total)
    return take_across(parts, offered[chosen]), float(spread)


def count_pairs(planes: Planes, pairs: Pairs, threads: int) -> NDArray[np.int32]:
    """Give each pair's counts of variants [pairs, 5], in the order of `cpu_pairs.add_counts`."""
    counts = np.zeros((len(pairs[0]), 5), np.int32)

    def add(run: slice) -> None:
        cpu_pairs.add_counts(counts[run], planes, pairs[0][run], pairs[1][run])

    list(in_threads(add, spans(len(counts), max(PAIRS_AT_ONCE, len(counts) // (4 * threads))), threads))
    return counts
