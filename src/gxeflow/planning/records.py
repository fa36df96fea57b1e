"""Dataclasses as versioned JSON files, which a Snakefile can read without importing anything heavy."""

import json
from dataclasses import asdict, is_dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from gxeflow import __version__
from gxeflow.errors import InputError
from gxeflow.io.atomic import write_text
from gxeflow.io.versions import FORMAT_VERSION, refuse_newer

Record = TypeVar("Record")
_fields = cache(get_type_hints)


def write_record(path: Path, record: Any) -> None:
    stamp = {
        "gxeflow_format": type(record).__name__,
        "format_version": FORMAT_VERSION,
        "gxeflow": __version__,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    write_text(path, json.dumps(stamp | {"content": asdict(record)}))


def read_record(path: Path, kind: type[Record]) -> Record:
    return _build(read_content(path), kind)


def read_content(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_text(encoding="utf-8"))
        version = int(document["format_version"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"cannot be read; delete it and rerun ({error})", file=path) from error
    refuse_newer(path, version)
    return document["content"]


def _build(value: Any, kind: Any) -> Any:
    if is_dataclass(kind) and isinstance(kind, type):
        return kind(**{name: _build(item, _fields(kind)[name]) for name, item in value.items()})
    if get_origin(kind) is list:
        return [_build(item, get_args(kind)[0]) for item in value]
    if get_origin(kind) is dict:
        return {key: _build(item, get_args(kind)[1]) for key, item in value.items()}
    return value
