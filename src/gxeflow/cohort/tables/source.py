"""What the reader of a table format provides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

ROW_NAMES = "row.names"


@dataclass(frozen=True)
class RawColumn:
    """Cells not yet judged: each is a number, an index into `labels`, or missing (NaN and -1)."""

    numbers: NDArray[np.float64]
    codes: NDArray[np.int32] | None = None
    labels: Sequence[str] = ()
    is_factor: bool = False

    @classmethod
    def of_texts(cls, texts: Sequence[str], *, is_factor: bool = False) -> "RawColumn":
        code_of = {text: code for code, text in enumerate(dict.fromkeys(texts))}
        codes = np.fromiter(map(code_of.__getitem__, texts), np.int32, len(texts))
        return cls(np.full(len(texts), np.nan), codes, list(code_of), is_factor)


@dataclass(frozen=True)
class RawRows:
    """Chosen columns. `lines` is None for a file that has rows but no lines."""

    columns: dict[int, RawColumn]
    texts: dict[int, list[str]]
    is_empty: NDArray[np.bool_]
    lines: NDArray[np.int64] | None = None
    decimal: str = "."


@dataclass(frozen=True)
class TableSource:
    """A table whose header has been read.

    `read(columns, as_text)` parses the first and keeps the second verbatim. `row_names` is a column
    that the file gives as labels of its rows; `distinct` are those that could be IDs under another name.
    """

    path: Path
    names: list[str]
    read: Callable[[Sequence[int], Sequence[int]], RawRows]
    row_names: int | None = None
    distinct: Sequence[int] = ()
