"""Writing result tables: tabs, one header line, full precision, and NA for a missing number."""

import csv
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from gxeflow.files.atomic import atomic_path

Row = Mapping[str, Any]
SMALLEST_LOG_P = -700.0


def write_tsv(path: Path, columns: Sequence[str], rows: Iterable[Row], spelt: Iterable[str] = ()) -> None:
    """Write a table, and after its `rows` any that `as_lines` has `spelt` already."""
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        _write(file, columns, chain([dict(zip(columns, columns, strict=True))], rows))
        file.writelines(spelt)


def as_lines(columns: Sequence[str], rows: Iterable[Row]) -> str:
    _write(text := io.StringIO(newline=""), columns, rows)
    return text.getvalue()


def _write(file: TextIO, columns: Sequence[str], rows: Iterable[Row]) -> None:
    csv.writer(file, delimiter="\t", lineterminator="\n").writerows(_cells(map(row.get, columns)) for row in rows)


def shortened(row: Row, digits: int) -> Row:
    """Round a row's numbers, and its `p_value`, to so many significant digits."""
    found = {name: float(f"{one:.{digits}g}") if isinstance(one, float) else one for name, one in row.items()}
    return found if row["p_value"] == "NA" else found | {"p_value": f"{Decimal(row['p_value']):.{digits - 1}e}"}


def p_value_text(log_p: float) -> str:
    """A p-value as text, spelt from its logarithm where it is too small for a float, so that it is not written as 0."""
    if not -math.inf < log_p < SMALLEST_LOG_P:
        return str(*_cells([math.exp(log_p)]))
    exponent, fraction = divmod(log_p / math.log(10), 1)
    return f"{10**fraction:.10f}e{int(exponent)}"


def _cells(values: Iterable[Any]) -> list[Any]:
    """Spell what is missing, and take the sign from a zero."""
    return [
        (float(one) + 0.0 if one == one else "NA") if isinstance(one, float) else "NA" if one is None else one
        for one in values
    ]
