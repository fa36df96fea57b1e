"""The `gxeflow` command. A local run's job only hands its arguments on, and so imports next to nothing."""

import os
import sys
from collections.abc import Sequence

from gxeflow.jobs.warm_client import delegate


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    is_job = arguments[:1] == ["job"]
    try:
        code = delegate(arguments) if is_job and "--unforked" not in arguments else None
    except KeyboardInterrupt:
        code = 130
    if code is None:
        from gxeflow.cli.arguments import run_command

        code = run_command(arguments)
    if is_job:  # every file is closed, and unloading torch takes longer than many jobs do
        sys.stderr.flush()
        os._exit(code)
    return code
