"""What the text of one cell means: a number, a code for missing, or the name of a column of IDs."""

import re
from collections.abc import Iterable, Sequence
from string import ascii_lowercase

SPREADSHEET_ERRORS = frozenset(["#div/0!", "#value!", "#ref!", "#name?", "#num!", "#spill!", "#calc!"])
MISSING_CODES = frozenset(["", ".", "na", "n/a", "nan", "-nan", "null", "#n/a", "#na", "<na>", "\\n", "#null!"])
MISSING_CODES |= {f".{letter}" for letter in f"{ascii_lowercase}_"}  # Stata's and SAS's
# These can be categories, so they mean missing only among numbers.
MISSING_AMONG_NUMBERS = frozenset(["-", "--", "–", "—", "?", "none", "missing", "n.a."])

_NUMBER = {
    mark: re.compile(rf"[-+]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?|[-+]?(?i:inf|infinity)", re.ASCII)
    for mark in ".,"
}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{group} '’\xa0\u202f]\d{{3}})+([{mark}]\d*)?", re.ASCII)
    for mark, group in (".,", ",.")
}
_LONGEST_NUMBER = 400

_ID_NAME = re.compile(
    r"id|id2|f?eid|indid|ind|"
    r"(sample|subject|subj|participant|individual|indiv|person|patient)(ids?|name)?"
)
_FID_NAME = re.compile(r"fid|id1|famid|familyid")
_ENDS_IN_ID = re.compile(r".*([^A-Za-z][Ii][Dd]|[a-z]I[Dd])")

# What pandas, R, SAS, spreadsheets and people call a column of row numbers. A `line` is a breeder's sample.
_COUNTER_NAME = re.compile(
    r"(row|obs|rec|record)(s|id|n[or]|num|number|names?|index)?|(line|s[lr]?|serial|seq)(n[or]|num|number)|seq|rn|"
    r"index|idx|id|objectid|unnamed\d*|(index)?level\d|(c|col|column|var)\d+|[xv]?\d*|i|n[or]?"
)

_SUMMARY = re.compile(r"((grand|sub) ?)?totals?:?|sum|mean|average|median", re.IGNORECASE)


def clean(text: str) -> str:
    """A cell without padding, single quotes, or the `="007"` that guards zeros from Excel."""
    text = text.strip().strip("\ufeff\u200b")
    if len(text) > 2 and text.startswith('="') and text.endswith('"'):
        return text[2:-1]
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == "'" else text


def is_missing(text: str) -> bool:
    return text.lower() in MISSING_CODES


def to_number(text: str, mark: str = ".", *, grouped: bool = False) -> float | None:
    """The number that a text spells, or None. With `grouped`, thousands may be set apart, as in 1,234.5."""
    if len(text) > _LONGEST_NUMBER:
        return None
    text = text.replace("−", "-")
    if grouped and _GROUPED[mark].fullmatch(text):
        text = re.sub(rf"[^-+\d{mark}]", "", text)
    return float(text.replace(mark, ".")) if _NUMBER[mark].fullmatch(text) else None


def number_as_text(number: float) -> str:
    """Spell an ID or a label that a program has stored as a number. NaN becomes the empty text."""
    return "" if number != number else str(int(number)) if number.is_integer() else repr(number)


def is_number(text: str) -> bool:
    """Whether the text is a number under either decimal mark."""
    return any(to_number(text, mark, grouped=True) is not None for mark in ".,")


def has_both_marks(text: str, mark: str) -> bool:
    """Whether the text is like 1,234.5, which proves that thousands are grouped and that `mark` is decimal."""
    return mark in text and bool(_GROUPED[mark].fullmatch(text.replace("−", "-")))


def is_word(text: str) -> bool:
    return not (is_missing(text) or text.lower() in MISSING_AMONG_NUMBERS or is_number(text))


def likely_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that most cells show. A cell like 1,234 could have either, and has no vote."""
    votes = {".": 0, ",": 0}
    for cell in cells:
        marks = [mark for mark in votes if to_number(cell, mark, grouped=True) is not None]
        if len(marks) == 1:
            votes[marks[0]] += 1
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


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


def are_row_numbers(names: Sequence[str]) -> bool:
    """Whether these are the labels that R (from 1) or pandas (from 0) gives to unnamed rows."""
    return any(all(name == str(row) for row, name in enumerate(names, first)) for first in (0, 1))


def may_name_row_numbers(name: str) -> bool:
    return bool(_COUNTER_NAME.fullmatch(plain_name(name)))


def as_whole_numbers(names: Sequence[str]) -> list[int]:
    """The numbers among the names, if all but a few, such as a row of units, are written as a row's number is."""
    numbers = [name for name in names if name.isdecimal() and len(name) < 10]
    is_padded = any(name[0] == "0" != name for name in numbers)
    return [] if is_padded or len(numbers) < 0.9 * len(names) else list(map(int, numbers))


def resemble_row_numbers(names: Sequence[str], n_samples: int = 0) -> bool:
    """Whether these could be what sorting or filtering leaves of row numbers.

    Those lie close together from near 0, or else within the `n_samples` of the cohort.
    """
    if not (numbers := as_whole_numbers(names)):
        return False
    step = (max(numbers) - min(numbers) + 1) / len(numbers)
    return max(numbers) <= n_samples or (step <= 10 and min(numbers) <= 10 * step - 9)


def is_summary(name: str) -> bool:
    """Whether a last row with this ID is the total that a spreadsheet adds."""
    return bool(_SUMMARY.fullmatch(name))
