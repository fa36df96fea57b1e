"""`gxeflow job`"""

import os
from argparse import Namespace

from gxeflow.stages.environment import job_environment


def main(options: Namespace) -> None:
    os.environ.update(job_environment(options.threads))  # before anything imports NumPy
    from gxeflow.planning.loading import latest
    from gxeflow.planning.plan import Plan
    from gxeflow.planning.records import read_record
    from gxeflow.stages.runner import run_job

    keys = dict(pair.split("=") for pair in options.keys)
    run_job(latest(read_record(options.plan, Plan)), options.rule, keys, threads=options.threads, log_path=options.log)
