"""How a local job has the server of `warm_start.py` do its work.

The command that Snakemake starts stays in charge: it lends the job its output, passes signals on, reports the exit
code, and takes the job with it if it dies.
"""

import json
import os
import signal
import socket
from collections.abc import Sequence
from pathlib import Path

SOCKET_VARIABLE = "GXEFLOW_WARM_START"
PASSED_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def delegate(arguments: Sequence[str]) -> int | None:
    """Have the server run `gxeflow ARGUMENTS`. Returns the exit code, or None if there is no server to ask."""
    if SOCKET_VARIABLE not in os.environ:
        return None
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile() as replies:
        try:
            connection.connect(os.environ.pop(SOCKET_VARIABLE))
            socket.send_fds(connection, [b"\n"], [1, 2])
            connection.sendall(json.dumps([arguments, str(Path.cwd()), dict(os.environ)]).encode() + b"\n")
            job = int(replies.readline())
        except (OSError, ValueError):
            return None
        for number in PASSED_SIGNALS:
            signal.signal(number, lambda received, _: os.kill(job, received))
        return int(replies.readline() or 128 + signal.SIGKILL)
