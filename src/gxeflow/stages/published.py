"""What a run gives the user beside Snakemake's outputs: files that have the user's names, and its findings."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gxeflow.planning.paths import Paths
from gxeflow.planning.records import read_record, write_record


@dataclass(frozen=True)
class Published:
    files: list[str]


@dataclass(frozen=True)
class Headlines:
    """What the report leads with, for the end of a run to repeat."""

    lines: list[str]


def announce(paths: Paths, folder: Path, names: Iterable[str]) -> None:
    """Take away the files that an earlier run put in `folder`, and no others; then record those about to come."""
    for name in _published(paths, folder):
        (folder / name).unlink(missing_ok=True)
    write_record(paths.published(folder), Published(list(names)))


def all_published(paths: Paths, folder: Path) -> bool:
    return all((folder / name).exists() for name in _published(paths, folder))


def _published(paths: Paths, folder: Path) -> list[str]:
    return read_record(paths.published(folder), Published).files if paths.published(folder).exists() else []
