"""What a run on Slurm needs: where jobs go, an executor that never waits for ever, and Slurm's causes of failure."""

import getpass
import logging
import os
import re
import socket
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import psutil

from gxeflow.files.atomic import write_text
from gxeflow.launch.internals import watch_executor
from gxeflow.launch.room import ask
from gxeflow.pipeline.paths import Paths

SECONDS_TO_END, LONGEST_PAUSE, MOST_PAUSES = 120, 120, 720  # a day

# Slurm's states, its reasons for holding a job, and its refusals.
DISPLACED = ("PREEMPTED", "NODE_FAIL")
HELD = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT")
# The reasons that no other job's ending can lift, each with what the user can do.
NEVER_STARTS = {
    r"Partition(\w+Limit|Config|M\w+Nodes)|Max\w*Per(Job|Node|Limit)|BadConstraints|DeadLine": (
        "choose another partition under `slurm`, or ask for less with `--set-resources {rule}:runtime=N` or "
        "`{rule}:mem_mb=N`"
    ),
    r"QOSMin": "its QOS wants larger jobs, or ones with a GPU; choose another partition under `slurm`",
    r"Invalid(Account|QOS)|NotAllowed|RequiresReservation|ReservationDeleted": (
        "check the account and the partitions under `slurm`, and any QOS or reservation"
    ),
    r"(?i)requeued[ _]held|JobHoldMaxRequeue|JobLaunchFailure|DependencyNeverSatisfied|requeued in (held|special)": (
        "it is held after a fault of the cluster; run again to go on"
    ),
}
# Without accounting, some versions give this reason until the backfill scheduler comes by, every 30 s.
PASSING, SECONDS_TO_PASS = "InvalidAccount", 45
QUEUE_IS_FULL = re.compile(r"SubmitJob|MaxJobCount|temporarily (unable|unavailable)")

# The executor's messages.
RUN_ID = re.compile(r"SLURM run ID: (\S+)")
REFUSAL = re.compile(r"The error message was '(.*?)'\.\n", re.DOTALL)
JOB_ID = re.compile(r"SLURM-job '(\w+)'")
STATE = re.compile(r"SLURM status is: '(\w+)'")

ADVICE = {
    "OUT_OF_MEMORY": "`--set-resources {rule}:mem_mb=N` gives it more memory",
    "TIMEOUT": "run again to go on, or take a longer partition or `--set-resources {rule}:runtime=N`",
}


def placement(site: Mapping[str, Any], gpus: int) -> dict[str, Any]:
    """Give the executor's resources for a job with so many GPUs. Any other is left to `--default-resources`."""
    wanted = {
        "slurm_partition": site["gpu_partition" if gpus else "cpu_partition"],
        "slurm_account": site["account"],
    }
    if gpus:
        wanted["constraint"] = site["gpu_constraint"]
        if site["gpu_flag"] == "gres":
            wanted["gres"] = ":".join(str(part) for part in ("gpu", site["gpu_model"], gpus) if part)
        else:
            wanted |= {"gpu": gpus, "gpu_model": site["gpu_model"]}
    return {name: value for name, value in wanted.items() if value}


class ExecutorSetup(logging.Handler):
    """Acts when the executor logs its run ID, which it does before it submits a job, and names every job after."""

    def __init__(self, workflow: Any, paths: Paths, watch: "QueueWatch") -> None:
        super().__init__()
        self._workflow, self._paths, self._watch = workflow, paths, watch

    def emit(self, record: logging.LogRecord) -> None:
        if not (run_id := RUN_ID.fullmatch(str(record.msg))):
            return
        end_abandoned_jobs(self._paths)
        write_text(self._paths.slurm_job_name, f"{run_id[1]}\n{socket.gethostname()}\n{os.getpid()}")
        if ask("sacct", "--noheader", "--starttime=now") is None:  # no accounting: sacct would never answer
            self._workflow.executor_settings.status_command = "squeue"
        self._watch.name = run_id[1]
        watch_executor(self._watch.amend, self._watch.pause_for, self._watch.hopeless)


@dataclass
class QueueWatch:
    """Notices the jobs that the executor would wait on for ever, or blame for what is no fault of theirs.

    `hopeless` has Slurm's reason for each job that was cancelled because it could never start.
    """

    name: str = ""
    hopeless: dict[str, str] = field(default_factory=dict)
    _displaced: set[str] = field(default_factory=set)
    _doubted_since: dict[str, float] = field(default_factory=dict)
    _refusals: Counter[int] = field(default_factory=Counter)

    def amend(self, states: dict[str, str]) -> dict[str, str]:
        states = {job: state.partition(" ")[0] for job, state in states.items()}  # sacct says `CANCELLED by 1000`
        if any(state in (*HELD, *DISPLACED) and job not in self._displaced for job, state in states.items()):
            listing = ask("squeue", "--noheader", f"--name={self.name}", "--format=%i %r")
            reasons = {line.partition(" ")[0]: line.partition(" ")[2] for line in (listing or "").splitlines()}
            for job, state in states.items() if listing is not None else ():
                if state in DISPLACED and job not in reasons:  # Slurm will not queue it again
                    self._displaced.add(job)
                elif state in HELD and self._never_starts(job, reasons.get(job, "")):
                    self.hopeless[job] = reasons[job]
                    ask("scancel", job)
        return states | dict.fromkeys((self._displaced | self.hopeless.keys()) & states.keys(), "CANCELLED")

    def _never_starts(self, job: str, reason: str) -> bool:
        if reason == PASSING:
            return time.monotonic() - self._doubted_since.setdefault(job, time.monotonic()) >= SECONDS_TO_PASS
        self._doubted_since.pop(job, None)
        return bool(_advice_for(reason))

    def pause_for(self, number: int, job: str | None, message: str) -> float | None:
        if job in self._displaced:
            return 0
        if not ((refusal := REFUSAL.search(message)) and QUEUE_IS_FULL.search(refusal[1])):
            return None
        if not self._refusals:
            reason = refusal[1].splitlines()[0].removeprefix("sbatch: error: ")
            print(f"gxeflow: Slurm takes no more jobs for now ({reason}), so the rest wait", file=sys.stderr)
        self._refusals[number] += 1
        return min(2 ** self._refusals[number], LONGEST_PAUSE) if self._refusals[number] <= MOST_PAUSES else None


def _advice_for(reason: str) -> str:
    return next((advice for pattern, advice in NEVER_STARTS.items() if re.search(pattern, reason)), "")


def end_abandoned_jobs(paths: Paths) -> None:
    """End the jobs that have outlived a killed Snakemake. Each saves its state, for its replacement to go on from."""
    if not paths.slurm_job_name.exists():
        return
    name, host, process = [*paths.slurm_job_name.read_text().split("\n"), "", ""][:3]
    chosen, is_here = (f"--name={name}", f"--user={getpass.getuser()}"), host == socket.gethostname()
    if (is_here and process == str(os.getpid())) or not ask("squeue", "--noheader", *chosen):
        return
    if not is_here or psutil.pid_exists(int(process)):
        print(
            f"gxeflow: warning: a run on {host or 'some machine'} has jobs in the queue, and they are left there. "
            f"If that run is dead, `scancel {chosen[0]}` ends them",
            file=sys.stderr,
        )
        return
    print("Ending the jobs that an earlier run left behind", file=sys.stderr)
    ask("scancel", *chosen)
    deadline = time.monotonic() + SECONDS_TO_END
    while ask("squeue", "--noheader", *chosen) and time.monotonic() < deadline:
        time.sleep(1)


def explain(message: str, hopeless: Mapping[str, str], *, job: str, rule: str) -> str:
    """Make one line of the executor's message about a failed job. `rule` is its name on the command line."""
    if refusal := REFUSAL.search(message):
        reasons = refusal[1].replace("sbatch: error: ", "").splitlines()
        return f"key `slurm`: Slurm refused a job: {'; '.join(reasons)}"
    if (number := JOB_ID.search(message)) and number[1] in hopeless:
        reason = hopeless[number[1]]
        return f"{job}: Slurm would never start it, for the reason {reason}; {_advice_for(reason).format(rule=rule)}"
    if state := STATE.search(message):
        advice = ADVICE.get(state[1], "it gave no cause, so it was probably killed; run again to go on")
        return f"{job}: Slurm ended it as {state[1]}; {advice.format(rule=rule)}"
    return f"{job}: {textwrap.shorten(message, 300)}"
