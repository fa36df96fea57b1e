"""Genotype files, and the lists of samples and variants beside them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gxeflow.cohort.ids import SampleIds
from gxeflow.genotypes.encoding import count_calls, to_codes
from gxeflow.genotypes.formats import companion_files, format_of
from gxeflow.genotypes.formats.plink_text import read_bim, read_fam
from gxeflow.genotypes.formats.sample_files import read_oxford_samples, read_psam
from gxeflow.genotypes.formats.source import Source
from gxeflow.genotypes.formats.values import checked_runs
from gxeflow.genotypes.variant_table import read_variant_table
from gxeflow.genotypes.variants import Variants, count_by_chromosome
from gxeflow.inspection.facts import Fact, examples
from gxeflow.wording import counted

JUDGED_COLUMNS = slice(6, 26)  # past those that could be IDs and a pedigree


def resemble_variants(columns: Sequence[NDArray[np.float64]]) -> bool:
    """Whether a table's columns hold dosages, or the few values of standardised calls. Only `inspect` must guess."""
    present = [column[~np.isnan(column)] for column in columns]
    alike = [len(found) > 0 and (len(set(found)) <= 4 or 0 <= found.min() <= found.max() <= 2) for found in present]
    return len(alike) >= 3 and sum(alike) >= 0.9 * len(alike)


def inspect(source: Source, values: bool) -> Iterator[Fact]:
    description = source.description
    yield "Kind", f"genotypes, in {format_of(source.path).name}"
    if companions := companion_files(source.path)[1:]:
        yield "Read with", ", ".join(file.name for file in companions)
    yield shape_fact(description.n_samples, description.n_variants)
    yield sample_fact(description.samples)
    yield from _variant_facts(source.variants())
    if values:
        yield from _value_facts(source)
    else:
        yield "Values", "not read, as the file is large; --values reads and checks them"


def shape_fact(n_samples: int, n_variants: int) -> Fact:
    return "Shape", f"{counted(n_samples, 'sample')} × {counted(n_variants, 'variant')}"


def sample_fact(samples: SampleIds | None) -> Fact:
    if samples is None:
        return "Sample IDs", "none, so samples are matched by row order"
    return "Sample IDs", examples(samples.iid) + " (with family IDs)" * (samples.fid is not None)


def _variant_facts(variants: Variants) -> Iterator[Fact]:
    yield "Variant IDs", examples(variants.ids)
    if variants.chromosome is not None:
        sizes = count_by_chromosome(Counter(variants.chromosome.tolist()))
        yield "Chromosomes", examples((f"{name} ({size:,})" for name, size in sizes.items()), 26)
    yield "Counted alleles", "not stated" if variants.counted_allele is None else examples(variants.counted_allele)


def _value_facts(source: Source) -> Iterator[Fact]:
    n_samples, n_variants = source.description.n_samples, source.description.n_variants
    n_present, lowest, highest, are_calls = 0, np.nan, np.nan, True
    for run in checked_runs(source):
        if run.dtype == np.uint8:
            n_present += int(count_calls(run, n_samples).sum())
            continue
        n_present += run.size - int(np.isnan(run).sum())
        lowest, highest = np.fmin.reduce(run, None, initial=lowest), np.fmax.reduce(run, None, initial=highest)
        are_calls = are_calls and to_codes(run) is not None
    kind = "dosages" if lowest >= 0 and highest <= 2 else "real values, which get no QC,"
    yield "Values", "hard calls" if are_calls else f"{kind} from {lowest:.6g} to {highest:.6g}"
    n_missing = n_samples * n_variants - n_present
    yield "Missing", f"{n_missing:,} ({n_missing / (n_samples * n_variants):.2%})"


def _sample_list(read: Callable[[Path], SampleIds]) -> Callable[[Path], Iterator[Fact]]:
    def facts(path: Path) -> Iterator[Fact]:
        samples = read(path)
        yield "Kind", f"list of {counted(len(samples), 'sample')}"
        yield sample_fact(samples)

    return facts


def _variant_list(read: Callable[[Path], Variants]) -> Callable[[Path], Iterator[Fact]]:
    def facts(path: Path) -> Iterator[Fact]:
        variants = read(path)
        yield "Kind", f"list of {counted(len(variants), 'variant')}"
        yield from _variant_facts(variants)

    return facts


COMPANIONS = {
    ".fam": _sample_list(read_fam),
    ".psam": _sample_list(read_psam),
    ".sample": _sample_list(read_oxford_samples),
    ".bim": _variant_list(read_bim),
    ".pvar": _variant_list(read_variant_table),
}
