"""A fact is a label and a text. Blanks before a label indent it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from gxeflow.wording import counted

Fact = tuple[str, str]

MOST_ENTRIES = 40
_DEEPEST, _LONGEST_TEXT, _MOST_ITEMS = 3, 100, 16


def examples(items: Iterable[Any], shown: int = 3) -> str:
    first = list(islice(items, shown + 1))
    return ", ".join([*map(brief, first[:shown]), *(["…"] if len(first) > shown else [])])


def brief(value: Any) -> str:
    """Any value as one short line."""
    text = " ".join(str(value).split())
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


def capped(facts: Iterable[Fact], total: int, indent: str = "  ") -> Iterator[Fact]:
    yield from islice(facts, MOST_ENTRIES)
    if total > MOST_ENTRIES:
        yield f"{indent}…", f"and {total - MOST_ENTRIES:,} more"


def outline(mapping: Mapping[Any, Any], depth: int = 1) -> Iterator[Fact]:
    """Yield nested settings or records as indented facts. A long or deep part is only counted."""
    indent = "  " * depth
    for key, value in islice(mapping.items(), MOST_ENTRIES):
        label = f"{indent}{brief(key)}"
        if isinstance(value, Mapping) and 0 < len(value) <= MOST_ENTRIES and depth < _DEEPEST:
            yield label, ""
            yield from outline(value, depth + 1)
        elif isinstance(value, Mapping) or (isinstance(value, list) and not _is_flat(value)):
            yield label, counted(len(value), "item")
        elif isinstance(value, list):
            yield (
                label,
                f"[{examples(value, _MOST_ITEMS)}]" + (f" ({len(value):,})" if len(value) > _MOST_ITEMS else ""),
            )
        else:
            yield label, brief(value)
    yield from capped((), len(mapping), indent)


def section(label: str, contents: Any) -> Iterator[Fact]:
    if contents:
        yield label, ""
        yield from outline(contents if isinstance(contents, dict) else {"value": contents})


def parsed(text: str) -> Any:
    """What the text holds if it is JSON, else the text."""
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _is_flat(items: list[Any]) -> bool:
    return not any(isinstance(item, list | Mapping) for item in items)
