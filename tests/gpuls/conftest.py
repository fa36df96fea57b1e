"""Running `gpuls`, gpuls.py and R on small files in a temporary folder."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest import mock

import h5py
import numpy as np
import pytest
import scipy.sparse.linalg
import scipy.stats  # noqa: F401  gpuls.py runs pip if any of its imports fails
import torch
from cohorts import DEVICE_NAMES
from shared_material import shared

from gxeflow.gpuls import main

GRANTED_CARDS = os.environ.get("CUDA_VISIBLE_DEVICES", "0")


@dataclass
class Done:
    code: int
    messages: str
    arrays: dict
    new_files: set

    def __getitem__(self, key):
        assert self.code == 0, self.messages
        return self.arrays[key]

    def assert_refused(self, code, *words):
        last = self.messages.splitlines()[-1]
        assert self.code == code, self.messages
        assert all(word in last for word in ("error", *words)), last
        assert not self.new_files


def run(program, command, capsys):
    words, before = command.split(), set(Path().iterdir())
    try:
        code = program(words)
    except SystemExit as ending:
        code = ending.code
    arrays, output = {}, words[words.index("-o") + 1] if "-o" in words else ""
    if code == 0 and output.endswith(".h5"):
        with h5py.File(output) as file:
            arrays = {key: file[key][()] for key in file}
    return Done(code, capsys.readouterr().err, arrays, {path.name for path in set(Path().iterdir()) - before})


@pytest.fixture(autouse=True)
def in_a_folder_without_cards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(os, "fsync", lambda _: None)  # hundreds of tiny files would each wait for the disk


@pytest.fixture(params=DEVICE_NAMES)
def solver(request, monkeypatch):
    """Shows `gpuls` a card or none, and gives the words in which it says where it solves."""
    if request.param == "cpu":
        return "solving on the CPU"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", GRANTED_CARDS)
    return "solving on 1 GPU(s)"


@pytest.fixture
def gpuls(capsys):
    return lambda command: run(main, command, capsys)


@cache
def compiled(path):
    return compile(path.read_text(), str(path), "exec")


@pytest.fixture
def original(capsys, monkeypatch):
    """gpuls.py as a program, with one stand-in card that is really the CPU, and without R."""
    code = compiled(shared("baseline/gpuls.py"))
    nvml = ModuleType("pynvml")
    nvml.nvmlInit = nvml.nvmlDeviceGetHandleByIndex = lambda *_: None
    nvml.nvmlDeviceGetMemoryInfo = lambda _: SimpleNamespace(free=10**10)
    stand_ins = dict.fromkeys(("rpy2", "rpy2.rinterface_lib", "rpy2.robjects"), mock.MagicMock()) | {"pynvml": nvml}

    def program(words):
        with monkeypatch.context() as patch:
            for name, module in stand_ins.items():
                patch.setitem(sys.modules, name, module)
            patch.setattr(os, "system", lambda command: pytest.fail(f"gpuls.py tried to run {command}"))
            patch.setattr(torch.Tensor, "cuda", lambda tensor, **_: tensor)
            patch.setattr(torch.cuda, "device_count", lambda: 1)
            patch.setattr(sys, "argv", ["gpuls.py", *words])
            exec(code, {"__name__": "__main__"})
        return 0

    return lambda command: run(program, command, capsys)


@pytest.fixture
def rscript():
    if shutil.which("Rscript") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Rscript is missing")

    def rscript(program):
        Path("program.R").write_text(program)
        done = subprocess.run(["Rscript", "--vanilla", "program.R"], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return rscript


@pytest.fixture
def save():
    """Write each array as NAME.h5, and as NAME.txt."""

    def save(**arrays):
        for name, values in arrays.items():
            np.savetxt(f"{name}.txt", values)
            with h5py.File(f"{name}.h5", "w") as file:
                file["values"] = values

    return save


@pytest.fixture
def cohort(save):
    """Hard calls x, two traits y and an exposure e with ties, all saved."""
    rng = np.random.default_rng(7)
    x = rng.binomial(2, rng.uniform(0.2, 0.6, 6), (90, 6)).astype(float)
    e = rng.normal(0.5, 1, (90, 1)).round(1)
    y = 1 + 0.3 * x[:, :2] + 0.2 * x[:, 2:4] * e + rng.normal(size=(90, 2))
    save(x=x, y=y, e=e)
    return SimpleNamespace(x=x, y=y, e=e, rng=rng)
