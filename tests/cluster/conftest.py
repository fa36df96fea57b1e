import os
import random
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from clusters import Cluster, with_path
from shared_material import shared


def free_port_pair():
    """Below the ports that the kernel hands out, so that none is taken before Slurm binds it."""
    while True:
        port = random.SystemRandom().randrange(20000, 32000, 2)
        with socket.socket() as first, socket.socket() as second:
            try:
                first.bind(("127.0.0.1", port))
                second.bind(("127.0.0.1", port + 1))
            except OSError:
                continue
        return port


@pytest.fixture(scope="session")
def slurm_environment():
    script = shared("tools/local-slurm")
    folder = Path(tempfile.mkdtemp(prefix="slurm-"))  # pytest's folders are too long for a socket's name
    environment = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    started = subprocess.run(
        ["bash", script, "up", folder],
        env=environment | {"LOCAL_SLURM_PORT": str(free_port_pair())},
        capture_output=True,
        text=True,
    )
    assert started.returncode == 0, started.stderr
    try:
        # Its own TMPDIR keeps this cluster's card locks apart from another's.
        yield with_path(environment, folder / "bin") | {"SLURM_CONF": str(folder / "slurm.conf"), "TMPDIR": str(folder)}
    finally:
        subprocess.run(["bash", script, "down", folder], check=True)
        shutil.rmtree(folder)


@pytest.fixture
def cluster(slurm_environment, tmp_path_factory):
    cluster = Cluster(slurm_environment, tmp_path_factory.mktemp("orders"))
    yield cluster
    if left := cluster.ask("squeue", "--noheader", "--format=%i").split():
        cluster.ask("scancel", *left)


@pytest.fixture
def accounting(cluster, tmp_path_factory):
    """Stand-ins for the accounting commands, which answer from the queue. Returns the file of sacct's calls."""
    folder = tmp_path_factory.mktemp("accounting")
    scripts = {
        "sacctmgr": "echo lab",
        # The real sacct says who cancelled a job.
        "sacct": f"""echo "$@" >>{folder}/calls
            while [ $# -gt 0 ] && [ "$1" != --name ]; do shift; done
            [ $# -eq 0 ] || squeue --noheader --states=all --format='%i|%T' --name "$2" | sed 's/CANCELLED/& by 0/'""",
    }
    for name, text in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    cluster.environment = with_path(cluster.environment, folder)
    return folder / "calls"
