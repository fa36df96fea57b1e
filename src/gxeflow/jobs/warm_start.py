"""Local jobs are forked from a process that has already imported torch and Numba.

Those imports take longer than a small job's arithmetic.
"""

import gc
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from gxeflow.jobs.warm_client import SOCKET_VARIABLE

EARLY_VARIABLE = "GXEFLOW_WARM_EARLY"


def start_early(environment: dict[str, str]) -> subprocess.Popen[bytes] | None:
    """Start the server from a process that is about to become Snakemake, so that their imports overlap."""
    if (server := start_server(environment)) and server.stdin:
        os.set_inheritable(server.stdin.fileno(), True)
        os.environ[EARLY_VARIABLE] = os.environ.pop(SOCKET_VARIABLE)
    return server


def start_server(environment: dict[str, str]) -> subprocess.Popen[bytes] | None:
    """Start a server that ends when this process does. Jobs may connect at once, and wait until it is ready."""
    if EARLY_VARIABLE in os.environ:
        os.environ[SOCKET_VARIABLE] = os.environ.pop(EARLY_VARIABLE)
        return None
    if sys.platform != "linux":  # elsewhere, forking after those imports is not safe
        return None
    address = Path(tempfile.mkdtemp(prefix="gxeflow-")) / "socket"
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(str(address))
        except OSError:
            address.parent.rmdir()
            return None
        listener.listen(1024)
        os.environ[SOCKET_VARIABLE] = str(address)
        command = [sys.executable, "-P", "-m", "gxeflow", "warm", str(listener.fileno())]
        quiet = subprocess.DEVNULL  # if it fails, jobs run on their own and meet the cause themselves
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, pass_fds=[listener.fileno()], env=environment
        )


def serve(descriptor: int, run: Callable[[Sequence[str]], int], chores: Iterable[Callable[[], object]]) -> None:
    """Fork a job for each request. Whenever none waits, do one of the `chores`, which spare later jobs some work."""
    left = deque(chores)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with socket.socket(fileno=descriptor) as listener:
        try:
            while sys.stdin not in (ready := select.select([sys.stdin, listener], [], [], 0 if left else None)[0]):
                if not ready:
                    with suppress(Exception):  # a job that needs it meets the cause itself
                        left.popleft()()
                    continue
                gc.freeze()
                with listener.accept()[0] as connection:
                    if os.fork() == 0:
                        listener.close()
                        _be_the_job(connection, run)
        finally:
            shutil.rmtree(Path(listener.getsockname()).parent, ignore_errors=True)


def _be_the_job(connection: socket.socket, run: Callable[[Sequence[str]], int]) -> NoReturn:
    code = 1
    try:
        gc.enable()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for target, lent in enumerate(socket.recv_fds(connection, 1, 2)[1], 1):
            os.dup2(lent, target)
        arguments, folder, environment = json.loads(connection.makefile().readline())
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        connection.sendall(f"{os.getpid()}\n".encode())
        threading.Thread(target=_end_with, args=[connection], daemon=True).start()
        code = run(arguments)
    except Exception:
        traceback.print_exc()
    finally:
        try:
            sys.stderr.flush()
            connection.sendall(f"{code}\n".encode())
        finally:
            os._exit(code)


def _end_with(connection: socket.socket) -> None:
    try:
        connection.recv(1)
    finally:
        os._exit(1)
