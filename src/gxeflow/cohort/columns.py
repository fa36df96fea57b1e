"""What a table's column holds: numbers or categories, and which of its cells are missing."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gxeflow.cohort.missing_codes import (
    PLINK_MISSING,
    Fault,
    blank_minus_nine,
    describe_codes,
    evident_codes,
    means_no_answer,
)
from gxeflow.errors import InputError
from gxeflow.files.text.words import (
    MISSING_AMONG_NUMBERS,
    SPREADSHEET_ERRORS,
    has_both_marks,
    is_missing,
    is_number,
    likely_mark,
    to_number,
)

if TYPE_CHECKING:
    from gxeflow.cohort.tables import Table, TableOptions

_BASELINES = {"control", "controls", "ctrl", "healthy", "low", "never", "no", "none", "normal"}
_BASELINES |= {"unaffected", "unexposed", "untreated", "placebo"}
_TRUTH = {"false": 0.0, "true": 1.0}


@dataclass(frozen=True)
class Column:
    """A table's column, read as numbers or as categories.

    `values` is NaN for missing. In a column of categories, it indexes the `levels`.
    """

    file: Path
    values: NDArray[np.float64]
    levels: tuple[str, ...] | None = None
    is_ordered: bool = False


def interpret_column(
    table: "Table", name: str, rows: NDArray[np.int64], options: "TableOptions", warnings: list[str]
) -> Column:
    """Read a column as numbers or categories at `rows`, where -1 is an absent sample. Other rows are not looked at."""
    raw, absent = table.columns[name], rows < 0

    def fault(where: NDArray[np.bool_], cause: str) -> InputError:
        place = f"column {name!r}, {table.place(int(rows[where].min()))}"
        return InputError(cause, file=table.path, place=place)

    values = np.where(absent, np.nan, raw.numbers[rows])
    codes = np.full(len(rows), -1) if raw.codes is None else np.where(absent, -1, raw.codes[rows])
    words = {
        code: unicodedata.normalize("NFC", label)
        for code in np.unique(codes[codes >= 0]).tolist()
        if not is_missing(label := raw.labels[code]) and label not in (options.missing or ())
    }
    if errors := [code for code, word in words.items() if word.lower() in SPREADSHEET_ERRORS]:
        where = fault(np.isin(codes, errors), f"the spreadsheet's error {words[errors[0]]} is read as missing")
        warnings.append(str(where))
        words = {code: word for code, word in words.items() if code not in errors}
    if words and not raw.is_factor:
        # A column may have its own decimal mark, if its cells leave no doubt.
        has_fractions = options.decimal is not None or (values > np.floor(values)).any()
        mark = table.decimal if has_fractions else likely_mark(words.values()) or table.decimal
        is_grouped = options.decimal is not None or (
            mark == table.decimal and any(has_both_marks(word, mark) for word in words.values())
        )
        numbers = np.full(len(raw.labels) + 1, np.nan)  # the last entry serves the code -1
        for code, word in list(words.items()):
            if (number := to_number(word, mark, grouped=is_grouped)) is not None:
                numbers[code] = number
                del words[code]
        values = np.where(codes >= 0, numbers[codes], values)
    for text in options.missing or ():
        if (number := to_number(text.replace(",", "."))) is not None:
            with np.errstate(over="ignore"):  # Stata, for one, stores 999.9 in single precision
                values[np.isin(values, [number, float(np.float32(number))])] = np.nan
    for value, label in raw.value_labels.items():
        if label in (options.missing or ()) or (label and is_missing(label)):
            values[values == value] = np.nan

    has_numbers = bool((~np.isnan(values) & ((values != PLINK_MISSING) | (options.missing is not None))).any())
    if has_numbers:
        words = {code: word for code, word in words.items() if word.lower() not in MISSING_AMONG_NUMBERS}
    if not words:
        if np.isinf(values).any():
            raise fault(np.isinf(values), "the value is infinite (Inf); correct it, or write it as NA")
        notes = blank_minus_nine(values, fault) if options.missing is None else []
        if options.missing != ():
            _refuse_codes(values, raw.value_labels, fault, is_numeric=name in options.numeric)
        warnings += [f"{table.path}: column {name!r}: {note}" for note in notes]
        if name in options.reference:
            cause = "holds numbers, and so has no reference level; list it in `tables.categorical` too"
            raise InputError(cause, file=table.path, place=f"column {name!r}")
        return Column(table.path, values)

    if not raw.is_factor:
        _refuse_text_among_numbers(words, codes, rows, has_numbers, fault)
    if options.missing is None:
        words = {code: word for code, word in words.items() if word != str(PLINK_MISSING)}
    levels = ordered_levels(words.values(), keep_order=raw.is_ordered)
    if (first := options.reference.get(name)) is not None:
        if (first := unicodedata.normalize("NFC", str(first))) not in levels:
            cause = (
                f"has no level {first!r}, which `tables.reference` names; it has {', '.join(map(repr, levels[:20]))}"
            )
            raise InputError(cause, file=table.path, place=f"column {name!r}")
        levels = (first, *(level for level in levels if level != first))
    is_logical = not (raw.is_factor or first) and all(level.lower() in _TRUTH for level in levels)
    value_of = {level: _TRUTH[level.lower()] if is_logical else index for index, level in enumerate(levels)}
    if not is_logical and name not in options.categorical and (alike := _spelt_alike(levels)):
        rarer = min((np.isin(codes, [code for code in words if words[code] == one]) for one in alike), key=np.sum)
        advice = "correct one, or list the column in `tables.categorical` if they are two categories"
        raise fault(rarer, f"{alike[0]!r} and {alike[1]!r} are spelt almost alike; {advice}")
    by_code = np.full(len(raw.labels) + 1, np.nan)
    by_code[list(words)] = [value_of[word] for word in words.values()]
    return Column(
        table.path,
        by_code[codes],
        None if is_logical else levels,
        raw.is_ordered and levels == tuple(dict.fromkeys(words.values())),
    )


def _refuse_codes(values: NDArray[np.float64], labels: Mapping[float, str], fault: Fault, *, is_numeric: bool) -> None:
    """Refuse the numbers that stand for missing. In a column that is said to be numeric, only labels can show that."""
    codes = [code for code in evident_codes(values) if code in labels or not is_numeric]
    codes = sorted({*codes, *(code for code, label in labels.items() if means_no_answer(label) and code in values)})
    if not codes:
        return
    # A label is the safer one to list, since the same number may be a value in another column.
    listed = [labels.get(code) or f"{code:.10g}" for code in codes]
    otherwise = "set it to []" if any(code in labels for code in codes) else "list this column in `tables.numeric`"
    raise fault(
        np.isin(values, codes),
        f"{describe_codes(codes)} for missing. If so, add {listed} to `tables.missing`, which holds for every column; "
        f"if not, {otherwise}",
    )


def ordered_levels(words: Iterable[str], *, keep_order: bool = False) -> tuple[str, ...]:
    """The distinct words in order, the reference first. Sorting alone would make `control` the cases."""
    return tuple(
        sorted(dict.fromkeys(words), key=lambda word: (word.casefold() not in _BASELINES, "" if keep_order else word))
    )


def _spelt_alike(levels: Iterable[str]) -> tuple[str, str] | None:
    """Two levels that differ only in case, spaces or a last point, unless they are genotypes such as Aa and aa."""
    first_spelling: dict[str, str] = {}
    for level in levels:
        key = "".join(unicodedata.normalize("NFKC", level).casefold().split()).rstrip(".")
        if first_spelling.setdefault(key, level) != level and not re.fullmatch(r"(\w+)/\1|(\w)\2", key):
            return first_spelling[key], level
    return None


def _refuse_text_among_numbers(
    words: dict[int, str], codes: NDArray[np.int64], rows: NDArray[np.int64], has_numbers: bool, fault: Fault
) -> None:
    misspelt_numbers = [code for code, word in words.items() if is_number(word)]
    if not has_numbers and not misspelt_numbers:
        return
    where = np.isin(codes, [code for code in words if not is_number(words[code])] if has_numbers else [])
    if where.any():
        advice = (
            "is not a number, though other cells are. Correct it, list it in `tables.missing`, "
            "or list the column in `tables.categorical`"
        )
    else:
        where = np.isin(codes, misspelt_numbers)
        advice = "has a mark that could part decimals or thousands; set `tables.decimal` to '.' or ','"
    first = codes[where][rows[where].argmin()]
    raise fault(where, f"{words[first][:40]!r} {advice}")


def refuse_numbers_with_units(name: str, column: Column) -> None:
    """Refuse many levels like `12 kg`, `5%` or a date: they are a measurement, and would be misread as categories."""
    numeric = [level for level in column.levels or () if re.match(r"[<>~$€£(]?\s*[-+]?\d", level)]
    if len(numeric) > max(30, len(column.levels or ()) // 2):
        raise InputError(
            f"holds {len(numeric)} different texts such as {numeric[0][:40]!r}; write them as plain numbers, "
            "or list the column in `tables.categorical`",
            file=column.file,
            place=f"column {name!r}",
        )
