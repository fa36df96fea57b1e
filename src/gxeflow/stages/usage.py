"""The time and memory that a job took, as the last line of its log."""

import re
import resource
import sys
from pathlib import Path

_LINE = re.compile(r"Finished in ([\d.]+) s, with at most (\d+) MB")


def usage_line(seconds: float) -> str:
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return f"Finished in {seconds:.2f} s, with at most {peak_mb:.0f} MB"


def read_usage(log: Path) -> tuple[float, float] | None:
    """(seconds, megabytes) of the job's last success, if its log is still there."""
    found = _LINE.findall(log.read_text(encoding="utf-8", errors="replace")) if log.exists() else []
    return (float(found[-1][0]), float(found[-1][1])) if found else None
