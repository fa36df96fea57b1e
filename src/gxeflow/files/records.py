"""Dataclasses that are stored: their kinds, their format version, and those kept as JSON, which is quick to read."""

import json
from collections.abc import Callable
from dataclasses import fields
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from gxeflow import __version__
from gxeflow.errors import InputError
from gxeflow.files.atomic import write_text

FORMAT_VERSION = 2

Record = TypeVar("Record")
Fields = dict[str, Any]
_KINDS: dict[type, str] = {}


def refuse_newer(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        cause = f"has format version {version}, but gxeflow {__version__} reads up to {FORMAT_VERSION}"
        raise InputError(f"{cause}; upgrade gxeflow", file=path)


def version_of(path: Path) -> int:
    """Give the format version of a record, or 0 for any other file."""
    try:
        return int(json.loads(path.read_bytes())["format_version"])
    except (OSError, ValueError, KeyError, TypeError):
        return 0


def stored_as(kind: str) -> Callable[[type[Record]], type[Record]]:
    """Give a dataclass the kind that its files state, so that the class itself may be renamed."""

    def register(record: type[Record]) -> type[Record]:
        _KINDS[record] = kind
        return record

    return register


def kind_of(record: type) -> str:
    return _KINDS[record]


def fields_of(record: Any) -> Fields:
    return {one.name: getattr(record, one.name) for one in fields(record)}


def write_record(path: Path, record: Any) -> None:
    stamp = {
        "gxeflow_format": kind_of(type(record)),
        "format_version": FORMAT_VERSION,
        "gxeflow": __version__,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    write_text(path, json.dumps(stamp | {"content": record}, default=fields_of))


def read_record(path: Path, record: type[Record]) -> Record:
    try:
        document = json.loads(path.read_text(encoding="utf-8"))
        refuse_newer(path, int(document["format_version"]))
        return _validator(cast(type, record))(document["content"])
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"cannot be read; delete it and rerun ({str(error).splitlines()[0]})", file=path) from error


@cache
def _validator(record: type) -> Callable[[Fields], Any]:
    from pydantic import TypeAdapter  # here, as `gpuls` and the Python functions read no records

    return TypeAdapter(record).validate_python
