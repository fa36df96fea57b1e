"""From genotype files to blocks: quality control, LD pruning, and cutting each chromosome."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from gxeflow.arrays import Flags, Floats, Integers, evenly_spaced, places_by_name, spans
from gxeflow.errors import InputError
from gxeflow.genotypes import linkage
from gxeflow.genotypes.blocks import (
    CONTIGS,
    SampleRows,
    VariantSet,
    block_size_of,
    border_reach,
    contig_block_size,
    even_runs,
    small_contigs,
)
from gxeflow.genotypes.encoding import Encoding
from gxeflow.genotypes.quality import Judge, Tally
from gxeflow.genotypes.reader import RUN_BYTES, Genotypes
from gxeflow.genotypes.repeats import Stretch, refuse_repeats
from gxeflow.genotypes.variants import PARTLY_HAPLOID, chromosome_order
from gxeflow.threads import in_threads, job_threads

X_NOTE = "chromosome X is analysed like the others, with a male's allele counted as 2, unless a scan has `x_males: 1`"
HWE_NOTE = "`qc.hwe` is not applied to X, Y or MT, where males would pass for homozygotes"
NOT_COUNTS = "not allele counts, so QC and min_cell_count are not applied"


@dataclass(frozen=True, eq=False)
class Screened:
    """A file after QC on the samples at `rows`: each variant's mean, whether it passes, and a note of how many do."""

    file: Genotypes
    rows: Integers
    means: Floats
    passes: Flags
    note: str


@dataclass(frozen=True)
class Blocking:
    """The blocks in genome order. `scan_blocks` also have the variants that LD pruning removes.

    `border_warning` tells of LD between blocks, which matters only where their fits are added up with no
    probes to measure it.
    """

    blocks: list[VariantSet]
    scan_blocks: list[VariantSet]
    notes: list[str]
    border_warning: str | None
    warnings: list[str]


def screen(
    file: Genotypes, rows: Integers, qc: Mapping[str, Any], *, on_all_samples: bool, selected: Flags | None = None
) -> Screened:
    """`on_all_samples` counts even those that are not at `rows`, which spares a store a pass over its values."""
    selected = np.ones(file.n_variants, dtype=bool) if selected is None else selected
    chromosome = file.variants.chromosome if qc["hwe"] else None
    is_diploid = np.ones_like(selected) if chromosome is None else ~np.isin(chromosome, PARTLY_HAPLOID)
    means, passes, unread = np.full(file.n_variants, np.nan), np.zeros_like(selected), np.flatnonzero(selected)
    if file.moments is not None and (file.encoding is Encoding.CALLS or not qc["hwe"]):
        tally = Tally.of_moments(file.moments if on_all_samples else file.moments_of(rows), file.encoding)
        found = tally.judged(file, qc, is_diploid)
        means, passes = found.means, found.passes & selected
        unread = np.sort(np.concatenate([unread[:0], *(unread[one.has(unread)] for one in file.ploidy)]))
    judge = Judge(qc, None if on_all_samples else {"": rows})
    is_chosen, step = judge.samples("", file), max(1 + 255 * file.seeks_slowly, RUN_BYTES // file.row_bytes)
    runs = [unread[run] for run in spans(len(unread), step)]
    judged = in_threads(lambda own: judge(file.read(own), own, file, is_chosen, is_diploid[own]), runs, job_threads())
    for own, found in zip(runs, judged, strict=True):
        means[own], passes[own] = found.means, found.passes
    note = qc_note(file.name, int(passes.sum()), int(selected.sum()), allele_counts=file.allele_counts)
    return Screened(file, rows, means, passes, note)


def refuse_stray_values(file: Genotypes) -> None:
    """Refuse a file that only a few variants keep from being allele counts, and so from QC."""
    if file.allele_counts or (moments := file.moments) is None:
        return
    is_stray = moments.is_out_of_range
    if (~is_stray & (moments.maximum >= 1)).sum() >= 4 * is_stray.sum():
        at = int(is_stray.argmax())
        cause = (
            f"has values from {moments.minimum[at]:g} to {moments.maximum[at]:g}, while nearly all variants count "
            "alleles from 0 to 2; correct it, and write missing as NA"
        )
        raise InputError(cause, file=file.name, place=f"variant {file.variants.ids[at]}")


def qc_note(file: str, n_passing: int, n_selected: int, *, allele_counts: bool) -> str:
    return f"{file}: {f'{n_passing:,} of {n_selected:,} variants pass QC' if allele_counts else NOT_COUNTS}"


def chromosome_notes(chromosomes: Collection[str | None], qc: Mapping[str, Any]) -> list[str]:
    return [X_NOTE] * ("X" in chromosomes) + [HWE_NOTE] * bool(qc["hwe"] and set(chromosomes) & set(PARTLY_HAPLOID))


def cut_genome(
    screened: Mapping[str, Screened], config: Mapping[str, Any], *, threads: int = 1, measure_borders: bool = True
) -> Blocking:
    """Prune and cut what passes QC, by the config's `qc`, `block_size` and `block_borders`."""
    chromosomes = [variants for variants in _chromosomes(screened) if len(variants)]
    for whole in chromosomes:
        readers = {key: partial(whole.files[key].variants.take, places) for key, places in whole.pieces.items()}
        if len(readers) > 1:
            refuse_repeats(Stretch.of(whole.files[key].name, read(), read) for key, read in readers.items())
    rows = {key: one.rows[evenly_spaced(len(one.rows), linkage.LD_SAMPLES)] for key, one in screened.items()}
    found = list(in_threads(lambda whole: _cut_chromosome(whole, rows, config, measure_borders), chromosomes, threads))
    blocks = [block for own, _ in found for block in own]
    unpruned = [whole.part(run) for whole in chromosomes for run in even_runs(len(whole), block_size_of(config))]
    n_variants, notes = sum(map(len, blocks)), []
    if config["qc"]["ld_r2"]:
        notes.append(f"LD pruning removes {sum(map(len, unpruned)) - n_variants:,} variants and leaves {n_variants:,}")
    notes += chromosome_notes({block.chromosome for block in blocks}, config["qc"])
    at_borders = _border_warning([tagged for _, own in found for tagged in own], n_variants, config["block_borders"])
    of_files = [line for one in screened.values() for line in one.file.warnings]
    return Blocking(blocks, unpruned, notes, at_borders, of_files)


def _chromosomes(screened: Mapping[str, Screened]) -> Iterator[VariantSet]:
    """Each chromosome's variants in genome order, then those of each file that names no chromosome."""
    placed: dict[str, list[tuple[int, str, Integers]]] = {}
    unplaced: list[tuple[str | None, dict[str, Integers]]] = []
    for key, one in screened.items():
        variants = one.file.variants
        if variants.chromosome is None:
            unplaced.append((None, {key: np.flatnonzero(one.passes)}))
            continue
        passing = np.flatnonzero(one.passes)
        for name, places in places_by_name(variants.chromosome[passing]):
            chosen = passing[places]
            start = 0 if variants.position is None else int(variants.position[chosen[0]])
            placed.setdefault(name, []).append((start, key, chosen))
    by_name = {
        name: {key: chosen for _, key, chosen in sorted(placed[name], key=lambda piece: piece[0])}
        for name in sorted(placed, key=chromosome_order)
    }
    if small := small_contigs({name: sum(map(len, pieces.values())) for name, pieces in by_name.items()}):
        together = list(map(by_name.pop, small))
        own = {key: [pieces[key] for pieces in together if key in pieces] for key in screened}
        by_name[CONTIGS] = {key: np.concatenate(parts) for key, parts in own.items() if parts}
    for chromosome, pieces in (*by_name.items(), *unplaced):
        means = np.concatenate([screened[key].means[chosen] for key, chosen in pieces.items()])
        yield VariantSet(chromosome, {key: screened[key].file for key in pieces}, pieces, means)


def _cut_chromosome(
    variants: VariantSet, rows: SampleRows, config: Mapping[str, Any], measure_borders: bool
) -> tuple[list[VariantSet], list[Floats]]:
    """Its blocks, and for each border between them the r² of the variants that are in LD across it."""
    qc, size, low_ld = config["qc"], block_size_of(config), config["block_borders"] == "low_ld"
    if variants.chromosome == CONTIGS:
        size = contig_block_size(size, len(next(iter(rows.values()))))

    def reader(of: VariantSet) -> linkage.Reader:
        return lambda places: np.concatenate(list(of.part(places).values(rows)), dtype=np.float32)

    if qc["ld_r2"]:
        frequency = np.nan_to_num(variants.means / 2) * variants.block.allele_counts
        kept = linkage.prune(reader(variants), frequency, window=qc["ld_window"], step=qc["ld_step"], r2=qc["ld_r2"])
        variants = variants.part(np.flatnonzero(kept))
    read, runs = reader(variants), even_runs(len(variants), size, low_ld=low_ld)
    if low_ld and len(runs) > 1:
        borders = [linkage.weakest_border(read, int(run[0]), border_reach(size), len(variants)) for run in runs[1:]]
        runs = np.split(np.arange(len(variants)), borders)
    return list(map(variants.part, runs)), [
        linkage.tagged_across(read, *pair) for pair in pairwise(runs) if measure_borders
    ]


def _border_warning(borders: list[Floats], n_variants: int, setting: str) -> str | None:
    if not (crossed := [tagged for tagged in borders if len(tagged)]):
        return None
    r2 = np.concatenate(crossed)
    remedy = "larger blocks" + ("" if setting == "low_ld" else " or `block_borders: low_ld`")
    return (
        f"LD crosses {len(crossed)} of {len(borders)} block borders, with r² up to {r2.max():.2f}: the effects of "
        f"{len(r2):,} of {n_variants:,} variants are partly counted twice, which raises the estimates; "
        f"{remedy} would lessen that"
    )
