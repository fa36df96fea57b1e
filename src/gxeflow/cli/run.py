"""`gxeflow run`, which becomes Snakemake with the bundled workflow."""

import os
import re
import sys
from argparse import Namespace
from itertools import pairwise
from pathlib import Path

from gxeflow.bundle import PROFILES, SNAKEFILE
from gxeflow.config import check_syntax
from gxeflow.jobs import job_environment
from gxeflow.jobs.warm_start import start_early

# `python -m snakemake`, which would spend a quarter of its start, and most of its exit, in collecting garbage.
SNAKEMAKE = (
    "import atexit, gc, runpy; gc.set_threshold(200_000); atexit.register(gc.freeze); "
    "runpy.run_module('snakemake', run_name='__main__', alter_sys=True)"
)


def run(options: Namespace) -> None:
    check_syntax(options.config)
    passed = _with_profile(options.snakemake_options)
    logger = [] if _names_a_logger(passed) else ["--logger", "gxeflow"]
    own = [*logger, "--configfile", str(options.config.absolute()), "--snakefile", str(SNAKEFILE)]
    # An option may ask for a dry run or a cluster, which need no server.
    _server = None if options.snakemake_options else start_early(job_environment(threads=1))
    os.execv(sys.executable, [sys.executable, "-P", "-c", SNAKEMAKE, *own, *passed])


def _names_a_logger(arguments: list[str]) -> bool:
    """Say whether a profile has chosen its loggers, which an option would overrule."""
    profiles = (Path(name, "config.yaml") for option, name in pairwise(arguments) if option == "--profile")
    return any(re.search(rb"(?m)^logger:", path.read_bytes()) for path in profiles if path.is_file())


def _with_profile(arguments: list[str]) -> list[str]:
    """Take `local` and `slurm` for gxeflow's own profiles, unless the working directory has a folder of that name."""
    split = [part for item in arguments for part in (item.split("=", 1) if item.startswith("--profile=") else [item])]
    if "--profile" not in split:
        return ["--profile", str(PROFILES / "local"), *split]
    for index, name in enumerate(split[1:], 1):
        if split[index - 1] == "--profile" and not Path(name, "config.yaml").is_file() and (PROFILES / name).is_dir():
            split[index] = str(PROFILES / name)
    return split
