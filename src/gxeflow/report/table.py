"""A table as the page holds it: every cell is spelt here, once, from the full number."""

import base64
import gzip
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode

from gxeflow import wording
from gxeflow.analyses.rows import Z_95
from gxeflow.wording import UNKNOWN

Row = Mapping[Any, Any]
Cell = str | dict[str, Any]  # a text, or a `text` with its `link` and any `style` and sort `key`
Columns = Mapping[str, Callable[[Row], Cell]]

SHOWN_ROWS, MOST_ROWS = 600, 5000


@dataclass(frozen=True)
class Table:
    """Its first `texts` columns are words, and the rest numbers. `lacks` introduces the link to its `file`."""

    name: str
    headers: list[str]
    texts: int
    rows: list[list[Cell]]
    file: str | None
    lacks: str

    @classmethod
    def of(
        cls,
        name: str,
        rows: Sequence[Row],
        texts: Columns,
        numbers: Columns,
        file: str | None = None,
        *,
        total: int | None = None,
    ) -> "Table":
        """Spell the rows, but for any empty column. With a `total`, they have been chosen among so many."""
        held, total = (rows[:MOST_ROWS], len(rows)) if total is None else (rows, total)
        spelt = [{header: list(map(spell, held)) for header, spell in own.items()} for own in (texts, numbers)]
        words, figures = (
            {header: own for header, own in one.items() if any(cell not in ("", UNKNOWN) for cell in own)}
            for one in spelt
        )
        cells = list(map(list, zip(*words.values(), *figures.values(), strict=True)))
        lacks = (
            f"This page lacks {total - len(held):,} more rows, which are in"
            if total > len(held)
            else "All digits are in"
        )
        return cls(name, [*words, *figures], len(words), cells, file, lacks)


def packed(value: Any) -> str:
    """Compress some data for the script, which opens them only when they are needed."""
    as_json = json.dumps(value, separators=(",", ":"), allow_nan=False, ensure_ascii=False, default=vars)
    return base64.b64encode(gzip.compress(as_json.encode(errors="replace"), 5, mtime=0)).decode()


@lru_cache(MOST_ROWS)  # every lead's page links to every pair
def address(trait: str, exposure: str, **lead: str | int | None) -> str:
    return "#" + urlencode({"trait": trait, "exposure": exposure} | {key: own for key, own in lead.items() if own})


# Ways to spell a column


def text(column: str) -> Callable[[Row], str]:
    return lambda row: "" if row.get(column) in (None, "NA") else str(row[column])


def name(column: str) -> Callable[[Row], str]:
    """A name may be spelt NA."""
    return lambda row: str(row[column])


def note(column: str) -> Callable[[Row], str]:
    return lambda row: text(column)(row).replace("`", "")


def number_in(row: Row, column: str) -> float:
    return float("nan" if (value := row.get(column)) in (None, "NA") else value)


def _spelling(spell: Callable[[float], str]) -> Callable[[str], Callable[[Row], str]]:
    return lambda column: lambda row: spell(number_in(row, column))


whole, percent, significant, height = map(
    _spelling, (wording.whole, wording.percent, wording.significant, wording.p_value)
)


def p_value(column: str) -> Callable[[Row], str]:
    """Spell a p-value that stands as text, since it may be too small for a float."""
    return lambda row: wording.p_value(wording.height_of(row.get(column)))


def interval(column: str, error: str, spell: Callable[[float], str] = wording.significant) -> Callable[[Row], str]:
    def spelt(row: Row) -> str:
        value, reach = number_in(row, column), Z_95 * number_in(row, error)
        return spell(value) + (
            f" ({spell(value - reach)} to {spell(value + reach)})" if reach >= 0 and value == value else ""
        )

    return spelt


def place(row: Row) -> str:
    position = number_in(row, "base_pair_location")
    return ":".join(filter(None, [text("chromosome")(row), str(int(position)) if position > 0 else ""]))


def linked(column: str) -> Callable[[Row], Cell]:
    """A row that has a page of its own has its `link`."""
    return lambda row: {"text": str(row[column]), "link": row["link"]} if "link" in row else str(row[column])
