"""Tables that state their columns' types: Parquet and Feather through Arrow; Stata, SPSS and SAS through ReadStat."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import feather, parquet, types

from gxeflow.cohort.missing_codes import PLINK_MISSING
from gxeflow.cohort.tables import FRAME_FORMATS, ROW_NAMES, RawColumn, RawColumns, TableFile, TableOptions
from gxeflow.errors import InputError
from gxeflow.files.isolation import Result, isolated
from gxeflow.files.opening import format_suffix, library, require_file
from gxeflow.files.text.lines import MOST_ROWS
from gxeflow.files.text.words import number_as_text, to_number

MOST_CELLS = 2_000_000_000  # of the columns that are read
XPORT_RECORD = 80
UNNAMED_INDEX = "__index_level_0__"  # as pandas saves one
_READERS = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".por": "por", ".sas7bdat": "sas7bdat", ".xpt": "xport"}

Labels = Mapping[Any, str]


class _Header(NamedTuple):
    """What a typed table says of itself before its rows are read.

    `n_rows` is 0 if the file does not say. `nested` columns hold neither numbers nor text. `ranges` are columns that
    pandas has saved only in the metadata.
    """

    names: list[str]
    n_rows: int
    nested: list[int]
    row_names: str | None = None
    ranges: Mapping[str, range] = {}


def open_frame(path: Path, options: TableOptions) -> TableFile:
    require_file(path)
    if path.suffix.lower() not in FRAME_FORMATS:
        raise InputError(f"a {FRAME_FORMATS[format_suffix(path)]} file must be unpacked first", file=path)
    if path.suffix.lower() in _READERS:
        library("pyreadstat", extra="stats", path=path)
    if path.suffix.lower() == ".xpt" and path.stat().st_size % XPORT_RECORD:
        raise InputError(f"the file is truncated: it is not of whole records of {XPORT_RECORD} bytes", file=path)
    header = _guarded(path, partial(_header, path, options))
    if header.n_rows > MOST_ROWS:
        raise InputError(f"has {header.n_rows:,} rows; the limit is {MOST_ROWS:,}", file=path)
    if not header.names:
        raise InputError("has no columns", file=path)

    def read(parsed: Sequence[int], as_text: Sequence[int]) -> RawColumns:
        wanted = sorted({*parsed, *as_text})
        for column in set(header.nested).intersection(wanted):
            raise InputError("must hold numbers or text", file=path, place=f"column {header.names[column]!r}")
        if header.n_rows * len(wanted) > MOST_CELLS:
            raise InputError(f"its columns in use have more cells than the limit of {MOST_CELLS:,}", file=path)
        return _guarded(path, partial(_read, path, options, header, parsed, as_text))

    row_names = header.names.index(header.row_names) if header.row_names else None
    names = [ROW_NAMES if name == UNNAMED_INDEX else name.strip() for name in header.names]
    return TableFile(path, names, read, row_names, header.nested)


def _guarded(path: Path, work: Callable[[], Result]) -> Result:
    def explained() -> Result:
        try:
            return work()
        except InputError:
            raise
        except Exception as error:  # damage surfaces from the libraries as almost any type
            said = " ".join(str(error).split())[:200] or type(error).__name__
            raise InputError(f"cannot be read as {FRAME_FORMATS[format_suffix(path)]} ({said})", file=path) from None

    return isolated(path, explained)


def _read_stat(path: Path, options: TableOptions, **how: Any) -> tuple[Any, Any]:
    """Read a Stata, SPSS or SAS file with pyreadstat.

    The library blanks the values that the file declares missing. SAS keeps its labels in a catalogue.
    """
    reader = getattr(library("pyreadstat", extra="stats", path=path), f"read_{_READERS[format_suffix(path)]}")
    if format_suffix(path) == ".sas7bdat" and path.with_suffix(".sas7bcat").is_file():
        how["catalog_file"] = str(path.with_suffix(".sas7bcat"))
    if options.encoding and format_suffix(path) != ".por":
        how["encoding"] = options.encoding
    return reader(str(path), output_format="dict", **how)


def _header(path: Path, options: TableOptions) -> _Header:
    if format_suffix(path) in _READERS:
        about = _read_stat(path, options, metadataonly=True)[1]
        return _Header(list(about.column_names), max(0, about.number_rows or 0), [])
    if FRAME_FORMATS[format_suffix(path)] == "Parquet":
        schema, n_rows = parquet.read_schema(path), parquet.read_metadata(path).num_rows
    else:
        schema, n_rows = (file := pa.ipc.open_file(pa.memory_map(str(path)))).schema, file.count_rows()
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = {
        str(one["name"] or UNNAMED_INDEX): range(one["start"], one["stop"], one["step"])
        for one in indexes
        if isinstance(one, dict) and (one["name"] or (one["start"], one["step"]) != (0, 1))
    }
    ranges = {name: own for name, own in ranges.items() if len(own) == n_rows and name not in schema.names}
    # An unnamed index of numbers is more often what is left of row numbers than it is IDs.
    has_names = UNNAMED_INDEX in schema.names and not types.is_integer(schema.field(UNNAMED_INDEX).type)
    nested = [at for at, kind in enumerate(schema.types) if types.is_nested(kind)]
    return _Header([*schema.names, *ranges], n_rows, nested, UNNAMED_INDEX if has_names else None, ranges)


def _read(
    path: Path, options: TableOptions, header: _Header, parsed: Sequence[int], as_text: Sequence[int]
) -> RawColumns:
    wanted = [header.names[column] for column in sorted({*parsed, *as_text})]
    names, labels = [name for name in wanted if name not in header.ranges] or header.names[:1], dict[str, Labels]()
    if format_suffix(path) in _READERS:
        found, about = _read_stat(path, options, usecols=names)
        schema = (table := pa.table({name: pa.array(found[name], from_pandas=True) for name in names})).schema
        labels = {name: _blank_missing_labels(own, options) for name, own in about.variable_value_labels.items()}
    elif FRAME_FORMATS[format_suffix(path)] == "Parquet":  # each text is held once, however often it is repeated
        schema = parquet.read_schema(path)
        plain = [name for name in names if not types.is_dictionary(schema.field(name).type)]
        table = parquet.ParquetFile(path, read_dictionary=plain).read(names, use_threads=False)
    else:
        schema = (table := feather.read_table(path, names, use_threads=False)).schema
    arrays = {name: table[name].combine_chunks() for name in names}
    arrays |= {name: pa.array(np.asarray(own)) for name, own in header.ranges.items()}
    factors, columns, texts = {one.name for one in schema if types.is_dictionary(one.type)}, {}, {}
    for column in parsed:
        name = header.names[column]
        own = labels.get(name, {})
        found = _column(arrays[name], {} if name in options.numeric else own, is_factor=name in factors)
        named = {value: label.strip() for value, label in own.items() if not isinstance(value, str)}
        columns[column] = replace(found, value_labels=named)
    for column in as_text:
        name = header.names[column]
        texts[column] = _texts(arrays[name], labels.get(name, {}) if name in options.categorical else {})
    return RawColumns(columns, texts, np.zeros(len(table), dtype=bool))


def _blank_missing_labels(labels: Labels, options: TableOptions) -> Labels:
    """The value labels, blank for each code that the config takes for missing, so that it stays missing."""
    listed = {to_number(text) for text in ([str(PLINK_MISSING)] if options.missing is None else options.missing)}
    return {value: "" if value in listed else label for value, label in labels.items()}


def _column(array: pa.Array, labels: Labels, *, is_factor: bool) -> RawColumn:
    if is_factor:
        order = _texts(array.dictionary, {}) * array.type.ordered
    elif is_factor := _are_categories(array, labels):
        order = [labels[value].strip() for value in sorted(labels, key=lambda one: (isinstance(one, str), one))]
    elif any(test(array.type) for test in (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)):
        return RawColumn(array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False).copy())
    else:
        order = []
    found = RawColumn.of_texts([*order, *_texts(array, labels)], is_factor=is_factor)
    assert found.codes is not None
    return replace(found, numbers=found.numbers[len(order) :], codes=found.codes[len(order) :], is_ordered=bool(order))


def _are_categories(array: pa.Array, labels: Labels) -> bool:
    """Whether all but a few values have labels. A measurement may have some too, such as 85 for `85 or more`."""
    counts = pc.value_counts(array.drop_null()).to_pylist() if labels else []
    named = [one["counts"] for one in counts if one["values"] in labels]
    return 2 * len(named) > len(counts) and sum(named) >= 0.9 * (len(array) - array.null_count)


def _texts(array: pa.Array, labels: Labels) -> list[str]:
    """Each value as its label or its text, with the empty text for a missing one."""
    coded = array if types.is_dictionary(array.type) else pc.dictionary_encode(array)
    spelt = [*(_text(labels.get(value, value)) for value in coded.dictionary.to_pylist()), ""]
    return list(map(spelt.__getitem__, coded.indices.cast(pa.int64()).fill_null(-1).to_pylist()))


def _text(value: object) -> str:
    if isinstance(value, float):
        return number_as_text(value)
    return "" if value is None else (value.decode() if isinstance(value, bytes) else str(value)).strip()
