"""The version that every stored file carries."""

from pathlib import Path

from gxeflow import __version__
from gxeflow.errors import InputError

FORMAT_VERSION = 1


def refuse_newer(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        cause = f"has format version {version}, but gxeflow {__version__} reads up to {FORMAT_VERSION}"
        raise InputError(f"{cause}; upgrade gxeflow", file=path)
