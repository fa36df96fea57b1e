"""What the summary needs of a finished scan, and putting its files where users look for them."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gxeflow.io.atomic import atomic_path
from gxeflow.planning.plan import Plan
from gxeflow.stages.published import announce

CHUNK_KIND = "scanned chunk"


@dataclass(frozen=True)
class Digest:
    files: list[str]
    leads: list[dict[str, Any]]
    inflation: list[dict[str, Any]]
    notes: list[str]
    warnings: list[str]
    withheld: dict[str, int]
    emulated: bool


def publish(plan: Plan, digests: Mapping[str, Digest]) -> None:
    """Copy the scans' files into `scan/`."""
    paths = plan.paths
    files = {
        name: paths.scan_file(table, number)
        for table, digest in digests.items()
        for number, name in enumerate(digest.files)
    }
    announce(paths, paths.scans, files)
    for name, source in files.items():
        with atomic_path(paths.scans / name) as partial:
            shutil.copyfile(source, partial)  # gunzip refuses a link
