"""Libraries that only some formats need."""

from importlib import import_module
from pathlib import Path
from typing import Any

from gxeflow.errors import InputError


def library(name: str, *, extra: str, path: Path) -> Any:
    """The module `name`, which the extra `extra` installs and the file `path` needs."""
    try:
        return import_module(name)
    except ImportError as error:
        cause = f"reading it needs the library {name} ({error}); run `pip install 'gxeflow[{extra}]'`, or [all]"
        raise InputError(cause, file=path) from error
