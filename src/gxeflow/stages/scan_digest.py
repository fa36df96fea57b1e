"""What the summary needs of a finished scan, and putting its files where users look for them."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gxeflow.io.atomic import atomic_path
from gxeflow.planning.paths import Paths
from gxeflow.planning.plan import Plan
from gxeflow.planning.records import read_record, write_record

CHUNK_KIND = "scanned chunk"


@dataclass(frozen=True)
class Digest:
    files: list[str]
    leads: list[dict[str, Any]]
    inflation: list[dict[str, Any]]
    notes: list[str]
    emulated: bool


@dataclass(frozen=True)
class Published:
    files: list[str]


def publish(plan: Plan, digests: Mapping[str, Digest]) -> None:
    """Copy the scans' files into `scan/`, and take away those that an earlier run put there."""
    paths = plan.paths
    files = {
        name: paths.scan_file(table, number)
        for table, digest in digests.items()
        for number, name in enumerate(digest.files)
    }
    earlier = _published(paths)
    for name in earlier:
        (paths.scans / name).unlink(missing_ok=True)
    if files or earlier:
        write_record(paths.published, Published(list(files)))
    for name, source in files.items():
        with atomic_path(paths.scans / name) as partial:
            shutil.copyfile(source, partial)  # gunzip refuses a link


def all_published(paths: Paths) -> bool:
    return all((paths.scans / name).exists() for name in _published(paths))


def _published(paths: Paths) -> list[str]:
    return read_record(paths.published, Published).files if paths.published.exists() else []
