"""The facts of genotype files and their companions, of tables, and of R and HDF5 files."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from gxeflow.cohort.columns import Column, interpret_column
from gxeflow.cohort.ids import SampleIds
from gxeflow.cohort.tables import TableOptions, data_columns, load_table, open_table
from gxeflow.errors import GxeflowError, InputError
from gxeflow.files.hdf5_matrix import open_hdf5
from gxeflow.files.rdata import RFile, open_r_file, saved_shape
from gxeflow.files.rdata.parser import RObject
from gxeflow.files.text.cells import count_rows
from gxeflow.files.text.layout import Layout, detect_layout
from gxeflow.files.text.lines import decode
from gxeflow.files.text.words import id_columns, is_missing, is_number, is_word, plain_name, to_number
from gxeflow.files.text.workbook import is_workbook
from gxeflow.genotypes.encoding import count_calls, to_codes
from gxeflow.genotypes.formats import companion_files, format_of, open_source
from gxeflow.genotypes.formats import hdf5 as hdf5_format
from gxeflow.genotypes.formats.companions import read_bim, read_fam, read_oxford_samples, read_psam
from gxeflow.genotypes.formats.source import Source, checked_runs
from gxeflow.genotypes.moments import out_of_range
from gxeflow.genotypes.reader import STORE_KIND
from gxeflow.genotypes.variant_table import read_variant_table
from gxeflow.genotypes.variants import Variants, count_by_chromosome
from gxeflow.inspection.facts import MOST_ENTRIES, Fact, brief, capped, examples, outline, parsed, section
from gxeflow.wording import counted

EXAMINED_COLUMNS = slice(6, 26)  # past those that could be IDs and a pedigree
MOST_COLUMNS = 200  # each takes memory
_SEARCHED_FOR_TEXT, _MOST_ID_COLUMNS = 40, 2
_SEPARATORS = {"\t": "tabs", ",": "commas", ";": "semicolons", " ": "blanks"}
_EXAMINED_ROWS = 400
_STAMPS = ("gxeflow_format", "format_version", "provenance")
_DEEPEST, _MOST_SUBGROUPS = 6, 3


def inspect_genotypes(source: Source, values: bool) -> Iterator[Fact]:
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
    return "Sample IDs", examples(samples.iid) + ("" if samples.fid is None else " (with family IDs)")


def _variant_facts(variants: Variants) -> Iterator[Fact]:
    yield "Variant IDs", examples(variants.ids)
    if variants.chromosome is not None:
        sizes = count_by_chromosome(Counter(variants.chromosome.tolist()))  # as the file numbers them
        yield "Chromosomes", examples((f"{name} ({size:,})" for name, size in sizes.items()), 26)
    yield "Counted alleles", "not stated" if variants.counted_allele is None else examples(variants.counted_allele)


def _value_facts(source: Source) -> Iterator[Fact]:
    n_samples, n_variants = source.description.n_samples, source.description.n_variants
    n_present, lowest, highest, are_calls = 0, np.nan, np.nan, True
    for run in checked_runs(source):
        if source.packed:
            n_present += int(count_calls(run, n_samples).sum())
            continue
        n_present += run.size - int(np.isnan(run).sum())
        lowest, highest = np.fmin.reduce(run, None, initial=lowest), np.fmax.reduce(run, None, initial=highest)
        are_calls = are_calls and to_codes(run) is not None
    kind = "real values, which get no QC," if out_of_range(np.array(lowest), np.array(highest)) else "dosages"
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


def resemble_variants(columns: Sequence[NDArray[np.float64]]) -> bool:
    """Whether a table's columns hold dosages, or the few values of standardised calls. Only `inspect` must guess."""
    present = [column[~np.isnan(column)] for column in columns]
    alike = [len(found) > 0 and (len(set(found)) <= 4 or 0 <= found.min() <= found.max() <= 2) for found in present]
    return len(alike) >= 3 and sum(alike) >= 0.9 * len(alike)


# Tables of samples, read as a study would read them, and other delimited text, such as results


def inspect_text(path: Path, options: TableOptions, values: bool) -> Iterator[Fact]:
    layout = detect_layout(path, separator=options.separator, dialect=options.dialect)
    form = f"text with {_SEPARATORS.get(layout.separator, repr(layout.separator))}" if layout.width > 1 else "text"
    form = "an Excel workbook" if is_workbook(path) else form
    if _text_holds_genotypes(layout):
        yield from inspect_genotypes(open_source(path), values)
    elif _lists_samples(layout, options):
        yield from inspect_table(path, options, form)
    else:
        yield from _other_rows(layout, form)


def inspect_table(path: Path, options: TableOptions, form: str) -> Iterator[Fact]:
    table_file = open_table(path, options)
    names = data_columns(table_file, options)
    table = load_table(table_file, names[:MOST_COLUMNS], options)
    yield "Kind", f"table, in {form}"
    yield "Shape", f"{counted(len(table.rows), 'row')} × {counted(len(names), 'column')}"
    yield sample_fact(table.samples)
    yield "Columns", f"the first {MOST_COLUMNS}" if len(names) > MOST_COLUMNS else ""
    warnings = list(table.warnings)
    faults: list[str] = []
    for name in table.columns:
        try:
            yield f"  {brief(name)}", _column_summary(interpret_column(table, name, table.rows, options, warnings))
        except InputError as fault:
            faults.append(str(fault))
            yield f"  {brief(name)}", "cannot be used"
    yield from (("Note", warning.removeprefix(f"{path}: ")) for warning in warnings)
    if faults:
        raise GxeflowError("\n".join(faults))


def _column_summary(column: Column) -> str:
    present = column.values[~np.isnan(column.values)]
    missing = f"{len(column.values) - len(present):,} missing"
    if column.levels is not None:
        return f"text, {counted(len(column.levels), 'level')} ({examples(column.levels)}), {missing}"
    return f"numbers from {present.min():.6g} to {present.max():.6g}, {missing}" if len(present) else missing


def _text_holds_genotypes(layout: Layout) -> bool:
    if layout.header is None or layout.header[2:4] == ["PAT", "MAT"]:
        return layout.header is not None or layout.width > EXAMINED_COLUMNS.start
    text_columns = [
        column for column in range(layout.width)[:_SEARCHED_FOR_TEXT] if _is_text(layout.first_cells(column))
    ]
    if len(text_columns) > _MOST_ID_COLUMNS:  # results, whose estimates and p-values also lie between 0 and 2
        return False
    columns = (layout.first_cells(column) for column in range(layout.width)[EXAMINED_COLUMNS])
    numbers = [[to_number(cell.replace(",", ".")) for cell in cells if not is_missing(cell)] for cells in columns]
    return resemble_variants([np.array(column, dtype=float) for column in numbers])


def _is_text(cells: list[str]) -> bool:
    return 2 * sum(map(is_word, cells)) > len(cells)


def _lists_samples(layout: Layout, options: TableOptions) -> bool:
    """Whether a table seems to have one row for each sample.

    Results and lists of variants have an `id` too, and a kinship table has two.
    """
    names = layout.header or []
    if options.id_column in names or layout.width == 1:
        return True
    if {"chromosome", "chrom", "chr", "kinship"}.intersection(map(plain_name, names)):
        return False
    if not layout.first_rows and names[-1:] == ["cluster"]:  # the result of a study without ancestry
        return False
    return bool(names) and (bool(id_columns(names)) or not names[0])


def _other_rows(layout: Layout, form: str) -> Iterator[Fact]:
    n_rows = count_rows(layout)
    yield "Kind", f"table, in {form}"
    yield "Shape", f"{counted(n_rows, 'row')} × {counted(layout.width, 'column')}"
    yield "Columns", f"judged by the first {len(layout.first_rows)} rows" if len(layout.first_rows) < n_rows else ""
    names = layout.header or [str(column + 1) for column in range(layout.width)]
    facts = ((f"  {brief(name)}", _sampled_type(layout.first_cells(column))) for column, name in enumerate(names))
    yield from capped(facts, layout.width)


def _sampled_type(cells: list[str]) -> str:
    present = dict.fromkeys(cell for cell in cells if not is_missing(cell))
    return f"{'numbers' if all(map(is_number, present)) else 'text'}: {examples(present)}" if present else "no values"


# R files: every object, then the genotypes or the table that gxeflow would take from them


def inspect_r_file(path: Path, options: TableOptions, values: bool) -> Iterator[Fact]:
    with open_r_file(path) as file:
        objects = file.objects()
        has_genotypes = any(_r_object_holds_genotypes(file, saved) for saved in objects.values())
    yield "R objects", ""
    facts = ((f"  {brief(name)}", f"{saved.summary}, {_r_object_size(saved, path)}") for name, saved in objects.items())
    yield from capped(facts, len(objects))
    if "contents$beta" in objects:
        yield "Kind", "results of gpuls, in R data"
        for provenance in file.lists["contents"].strings("provenance") if "contents" in file.lists else ():
            yield from section("Provenance", parsed(provenance))
    elif has_genotypes:
        yield from inspect_genotypes(open_source(path), values)
    else:
        yield from inspect_table(path, options, "R data")


def _r_object_size(saved: RObject, path: Path) -> str:
    shape = saved_shape(saved, path) if saved.is_frame else saved.shape or (saved.length,)
    return " × ".join(f"{extent:,}" for extent in shape)


def _r_object_holds_genotypes(file: RFile, saved: RObject) -> bool:
    if saved.is_frame:
        columns = saved.values[EXAMINED_COLUMNS]
        numbers = [
            file.numbers(column, 0, min(column.length, _EXAMINED_ROWS)) for column in columns if column.is_numeric
        ]
        return len(numbers) == len(columns) and resemble_variants(numbers)
    if len(saved.shape) != 2 or saved.shape[1] < 2:
        return False
    if not saved.is_numeric or saved.dimnames(1) is None:  # no table, so it could only be meant as genotypes
        return True
    n_rows, n_columns = saved.shape
    starts = [column * n_rows for column in range(n_columns)[EXAMINED_COLUMNS]]
    return resemble_variants([file.numbers(saved, at, at + min(n_rows, _EXAMINED_ROWS)) for at in starts])


# An HDF5 file is walked, not interpreted, so a new kind of gxeflow file needs no change here.


def is_hdf5(path: Path) -> bool:
    return bool(h5py.is_hdf5(path))


def inspect_hdf5(path: Path, values: bool) -> Iterator[Fact]:
    with open_hdf5(path) as file:
        attributes = {name: _attribute_value(value) for name, value in file.attrs.items()}
        own, version, provenance = (attributes.pop(name, None) for name in _STAMPS)
        is_genotypes = own is None and hdf5_format.holds_genotypes(file)
        if own is not None:
            yield "Kind", f"gxeflow {own} file, format version {version}, in HDF5"
        elif not is_genotypes:
            yield "Kind", "HDF5"
        if own == STORE_KIND:  # hard calls are packed, so the dataset's shape would mislead
            yield shape_fact(int(file.attrs["n_samples"]), len(file["moments/count"]))
        yield from section("Provenance", provenance)
        yield from section("Attributes", attributes)
        yield "Contents", ""
        yield from _members(file, 1)
    if is_genotypes:
        yield from inspect_genotypes(hdf5_format.open_source(path, None), values)


def _members(group: h5py.Group, depth: int) -> Iterator[Fact]:
    """Yield the facts of an HDF5 group's members.

    Groups tend to repeat one another, block after block, so only the first few are opened.
    """
    indent, n_opened = "  " * depth, 0
    for name in islice(group, MOST_ENTRIES):
        label = f"{indent}{brief(name)}"
        item = group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None
        if isinstance(item, h5py.Dataset):
            yield label, _dataset_summary(item)
        elif isinstance(item, h5py.Group):
            yield f"{label}/", counted(len(item), "member")
            n_opened += 1
            if depth < _DEEPEST and (depth == 1 or n_opened <= _MOST_SUBGROUPS):
                yield from outline({f"@{key}": _attribute_value(value) for key, value in item.attrs.items()}, depth + 1)
                yield from _members(item, depth + 1)
        else:
            yield label, "a link or a type"
    yield from capped((), len(group), indent)


def _dataset_summary(dataset: h5py.Dataset) -> str:
    kind = "text" if h5py.check_string_dtype(dataset.dtype) else brief(dataset.dtype)
    if dataset.shape == () and dataset.dtype.kind in "fiub":
        return f"{kind}, {dataset[()]}"
    shape = " × ".join(f"{extent:,}" for extent in dataset.shape or ()) or "scalar"
    return f"{kind}, {shape}, {counted(dataset.id.get_storage_size(), 'byte')}"


def _attribute_value(value: Any) -> Any:
    """An attribute as Python's own types, and parsed if it is JSON."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    value = decode(value) if isinstance(value, bytes) else value
    return parsed(value) if isinstance(value, str) else value
