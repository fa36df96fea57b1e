"""The most that one job can have, on this machine or in a partition of Slurm, and the jobs that need more."""

import math
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from humanize import naturalsize

from gxeflow import machine
from gxeflow.analyses.cost import Cost
from gxeflow.wording import duration

SECONDS_TO_ANSWER = 300
_NODES = re.compile(r"(\S+) +(\d+)\+? +([\d:-]+|[A-Za-z/]+) +(\d+)\+?")

# The keys that make a rule's jobs smaller.
SMALLER_WITH = {
    **dict.fromkeys(("ab_matrix", "ab_vectors", "solve", "ab_solve"), "a lower `block_size` or `traits_per_job`"),
    **dict.fromkeys(("design_traits", "predict", "summarize"), "a lower `traits_per_job`"),
    **dict.fromkeys(("scan", "scan_null", "scan_table"), "fewer `covariates`, or `scan.exposure_by_covariates: false`"),
    **dict.fromkeys(("look", "kinship", "balance", "survey"), "fewer samples by `samples.keep`"),
    **dict.fromkeys(("match_scores", "compute_scores", "fit_scores"), "fewer `scores`"),
    "fit_sets": "a lower `traits_per_job`",
    "shared_ancestry": "a lower `ancestry.variants`",
    "ancestry": "lower `ancestry.components` or `ancestry.variants`",
    "cut_blocks": "fewer `genotypes`, or a lower `qc.ld_window`",
}
SHORTER_WITH = {
    **dict.fromkeys(("ab_matrix", "solve"), "a lower `block_size`"),
    "ab_solve": "a lower `blocks_per_job`",
    "scan": "a lower `scan.chunk_size` or `traits_per_job`",
    **dict.fromkeys(("fit_scores", "fit_sets"), "a lower `traits_per_job`"),
    "convert": "a file for each chromosome",
    "kinship": "a table as `samples.kinship`",
}
FEWER_SAMPLES = "fewer `covariates`, or fewer samples by `samples.keep`"


@dataclass(frozen=True)
class Room:
    name: str = ""
    memory_mb: float = math.inf
    minutes: float = math.inf
    threads: float = math.inf

    @classmethod
    def here(cls) -> "Room":
        return cls("this machine", machine.memory_bytes() // 10**6)


@cache
def in_partition(names: str | None) -> Room:
    """Find a partition's largest node and time limit. None is the default one. Without Slurm, there is no limit."""
    wanted, nodes = names.split(",") if names else None, []
    for line in (ask("sinfo", "--noheader", "--exact", "--format=%P %m %l %c") or "").splitlines():
        if not (row := _NODES.fullmatch(line.strip())):  # a site's wrapper may print more
            continue
        name, memory, limit, cpus = row.groups()
        if name.rstrip("*") in wanted if wanted else name.endswith("*"):
            # A site that does not schedule by memory leaves each node's at 1.
            nodes.append((int(memory) if int(memory) > 1 else math.inf, _minutes(limit), int(cpus) or math.inf))
    place = f"the partition {names}" if names else "the default partition"
    return Room(place, *map(max, zip(*nodes, strict=True))) if nodes else Room()


def _minutes(limit: str) -> float:
    """Read a time limit, which Slurm writes as [days-][hours:]minutes:seconds, or as a word."""
    days, _, clock = limit.rpartition("-")
    if not clock[0].isdecimal():
        return math.inf
    hours, minutes, _ = map(int, ["0", *clock.split(":")][-3:])
    return max(1, 1440 * int(days or 0) + 60 * hours + minutes)


def partition_of(site: Mapping[str, Any], cost: Cost, default: str | None = None) -> Room:
    return in_partition(site["gpu_partition" if cost.gpus else "cpu_partition"] or default)


def excesses(rule: str, jobs: Sequence[tuple[Cost, Room]]) -> Iterator[str]:
    """Report a job that has no room. It may do without its margins, but not with less than its estimates."""
    cost, room = max(jobs, key=lambda job: job[0].memory_bytes / job[1].memory_mb)
    if cost.memory_bytes > 1e6 * room.memory_mb:
        yield (
            f"a job of `{rule}` needs up to {naturalsize(cost.memory_bytes)} of memory, and {room.name} allows "
            f"{naturalsize(1e6 * room.memory_mb)}; it needs less with {SMALLER_WITH.get(rule, FEWER_SAMPLES)}"
        )
    seconds, room = max(
        ((cost.wall_seconds(room.threads), room) for cost, room in jobs), key=lambda job: job[0] / job[1].minutes
    )
    if seconds > 60 * room.minutes:
        remedy = f", or it needs less with {SHORTER_WITH[rule]}" if rule in SHORTER_WITH else ""
        yield (
            f"a job of `{rule}` takes up to {duration(seconds)}, and {room.name} allows {duration(60 * room.minutes)}; "
            f"choose another partition under `slurm`{remedy}"
        )


def ask(*command: str) -> str | None:
    """Give what one of Slurm's commands prints, if it is there and succeeds."""
    if shutil.which(command[0]) is None:
        return None
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=SECONDS_TO_ANSWER)
    except subprocess.TimeoutExpired:
        return None
    # Where SLURM_CLUSTERS is set, each cluster's rows have its name above them, even with `--noheader`.
    return re.sub(r"(?m)^CLUSTER: .*\n?", "", done.stdout).strip() if done.returncode == 0 else None
