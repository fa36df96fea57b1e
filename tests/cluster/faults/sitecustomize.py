"""Faults for cluster jobs. A test puts this folder on PYTHONPATH, and orders them with files in FAULT_ORDERS."""

import gc
import json
import os
import resource
import signal
import sys
import time
from pathlib import Path


def hold(order):
    """Stand in for a long computation: stay at its first step until told to end."""
    from gxeflow.jobs.saved_state import SavedState

    tick = SavedState.tick

    def held_tick(journal, *progress):
        order.with_suffix(".held").touch()
        while not journal.told_to_end:
            time.sleep(0.05)
        time.sleep(1)  # a step takes a while to finish, and the job must be left alive for it
        tick(journal, *progress)

    SavedState.tick = held_tick


def fail_write(order):
    """The kernel refuses all but the start of the job's result."""

    def on_event(event, arguments):
        if event == "os.mkdir" and "work" in Path(arguments[0]).parts[-3:-1]:
            resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    sys.addaudithook(on_event)


def kill_in_write(order):
    fail_write(order)
    signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))


def obey(folder, words):
    for order in sorted(folder.glob("*.order")):
        try:
            wanted = json.loads(order.read_text())
            if not set(wanted["words"]) <= set(words):
                continue
            order.rename(order.with_suffix(".taken"))  # only one job can win this
        except FileNotFoundError:
            continue
        order.with_suffix(".job").write_text(os.environ["SLURM_JOB_ID"])
        globals()[wanted["fault"]](order)
        return


# Every job starts Snakemake twice, and a quarter of each start is spent looking for garbage among its imports.
if sys.orig_argv[1:3] == ["-m", "snakemake"]:
    gc.set_threshold(1_000_000)

if "FAULT_ORDERS" in os.environ and sys.orig_argv[2:3] == ["job"]:
    obey(Path(os.environ["FAULT_ORDERS"]), sys.orig_argv[3:])
