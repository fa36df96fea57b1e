"""Recognising the columns of a table that hold sample IDs."""

import re
from collections.abc import Sequence

_ID_NAME = re.compile(
    r"id|id2|f?eid|indid|ind|"
    r"(sample|subject|subj|participant|individual|indiv|person|patient)(ids?|name)?"
)
_FID_NAME = re.compile(r"fid|id1|famid|familyid")
_ENDS_IN_ID = re.compile(r".*([^A-Za-z][Ii][Dd]|[a-z]I[Dd])")

_SUMMARY = re.compile(r"((grand|sub) ?)?totals?:?|sum|mean|average|median", re.IGNORECASE)


def are_row_numbers(names: Sequence[str]) -> bool:
    """Whether these are the labels that R (from 1) or pandas (from 0) gives to unnamed rows."""
    return any(all(name == str(row) for row, name in enumerate(names, first)) for first in (0, 1))


def is_summary(name: str) -> bool:
    """Whether a last row with this ID is the total that a spreadsheet adds."""
    return bool(_SUMMARY.fullmatch(name))


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def id_columns(names: Sequence[str]) -> list[int]:
    """The columns whose names say that they hold individual IDs. `IID` outranks the rest."""
    plain = [plain_name(name) for name in names]
    found = [column for column, name in enumerate(plain) if name == "iid"]
    found = found or [column for column, name in enumerate(plain) if _ID_NAME.fullmatch(name)]
    if not found and names and _ENDS_IN_ID.fullmatch(names[0]) and not _FID_NAME.fullmatch(plain[0]):
        return [0]
    return found


def family_column(names: Sequence[str]) -> int | None:
    return next((column for column, name in enumerate(names) if _FID_NAME.fullmatch(plain_name(name))), None)
