"""What gxeflow asks of Slurm."""

import getpass
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import Any

from gxeflow.files.atomic import write_text
from gxeflow.pipeline.paths import Paths

SECONDS_TO_END = 120


def placement(site: Mapping[str, Any], gpus: int) -> dict[str, Any]:
    """The executor's resources for a job with so many GPUs. None leaves a flag out."""
    wanted = {
        "slurm_partition": site["gpu_partition" if gpus else "cpu_partition"],
        "slurm_account": site["account"],
    }
    wanted |= dict.fromkeys(("gpu", "gpu_model", "gres", "constraint"))
    if gpus:
        wanted["constraint"] = site["gpu_constraint"]
        if site["gpu_flag"] == "gres":
            wanted["gres"] = ":".join(str(part) for part in ("gpu", site["gpu_model"], gpus) if part)
        else:
            wanted |= {"gpu": gpus, "gpu_model": site["gpu_model"]}
    return wanted


def has_accounting() -> bool:
    return _run("sacct", "--noheader", "--starttime=now") is not None


def remember_run(paths: Paths, job_name: str) -> None:
    write_text(paths.slurm_job_name, job_name)


def end_abandoned_jobs(paths: Paths) -> None:
    """Jobs outlive a killed Snakemake. Ending them makes each save its state, for its replacement to go on from."""
    if not paths.slurm_job_name.exists():
        return
    chosen = (f"--name={paths.slurm_job_name.read_text()}", f"--user={getpass.getuser()}")
    if _run("squeue", "--noheader", *chosen):
        print("Ending the jobs that an earlier run left behind", file=sys.stderr)
        _run("scancel", *chosen)
        deadline = time.monotonic() + SECONDS_TO_END
        while _run("squeue", "--noheader", *chosen) and time.monotonic() < deadline:
            time.sleep(1)


def _run(*command: str) -> str | None:
    if shutil.which(command[0]) is None:
        return None
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout.strip() if done.returncode == 0 else None
