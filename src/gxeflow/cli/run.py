"""`gxeflow run`"""

import os
import sys
from argparse import Namespace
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
    own = ["--configfile", str(options.config.absolute()), "--snakefile", str(SNAKEFILE)]
    # An option may ask for a dry run or a cluster, which need no server.
    _server = None if options.snakemake_options else start_early(job_environment(threads=1))
    os.execv(sys.executable, [sys.executable, "-P", "-c", SNAKEMAKE, *own, *passed])


def _with_profile(arguments: list[str]) -> list[str]:
    """`local` and `slurm` mean gxeflow's own profiles, unless the working directory has a folder of that name."""
    split = [part for item in arguments for part in (item.split("=", 1) if item.startswith("--profile=") else [item])]
    if "--profile" not in split:
        return ["--profile", str(PROFILES / "local"), *split]
    for index, name in enumerate(split[1:], 1):
        if split[index - 1] == "--profile" and not Path(name, "config.yaml").is_file() and (PROFILES / name).is_dir():
            split[index] = str(PROFILES / name)
    return split
