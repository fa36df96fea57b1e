"""What a run on Slurm needs: where jobs go, an executor that never waits for ever, and Slurm's causes of failure."""

import getpass
import logging
import re
import shutil
import subprocess
import sys
import textwrap
import time
from collections.abc import Mapping
from typing import Any

from gxeflow.files.atomic import write_text
from gxeflow.launch.internals import recognise_cancelled_jobs
from gxeflow.pipeline.paths import Paths

SECONDS_TO_END = 120

# The executor's messages.
RUN_ID = re.compile(r"SLURM run ID: (\S+)")
REFUSAL = re.compile(r"The error message was '(.*?)'\.\n", re.DOTALL)
STATE = re.compile(r"SLURM status is: '(\w+)'")

ADVICE = {
    "OUT_OF_MEMORY": "`--set-resources {rule}:mem_mb=N` gives it more memory",
    "TIMEOUT": "run again to go on, or give it more minutes with `--set-resources {rule}:runtime=N`",
}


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


class ExecutorSetup(logging.Handler):
    """Acts when the executor logs its run ID, which it does before it submits a job, and names every job after."""

    def __init__(self, workflow: Any, paths: Paths) -> None:
        super().__init__()
        self._workflow, self._paths = workflow, paths

    def emit(self, record: logging.LogRecord) -> None:
        if not (run_id := RUN_ID.fullmatch(str(record.msg))):
            return
        write_text(self._paths.slurm_job_name, run_id[1])
        if _run("sacct", "--noheader", "--starttime=now") is None:  # no accounting: sacct would never answer
            self._workflow.executor_settings.status_command = "squeue"
        recognise_cancelled_jobs()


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


def explain(message: str, *, job: str, rule: str) -> str:
    """One line from the executor's message about a failed job. `rule` is its name on the command line."""
    if refusal := REFUSAL.search(message):
        reasons = refusal[1].replace("sbatch: error: ", "").splitlines()
        return f"key `slurm`: Slurm refused a job: {'; '.join(reasons)}"
    if state := STATE.search(message):
        advice = ADVICE.get(state[1], "it gave no cause, so it was probably killed; run again to go on")
        return f"{job}: Slurm ended it as {state[1]}; {advice.format(rule=rule)}"
    return f"{job}: {textwrap.shorten(message, 300)}"


def _run(*command: str) -> str | None:
    if shutil.which(command[0]) is None:
        return None
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout.strip() if done.returncode == 0 else None
