"""Making the plain command `gxeflow` in a rule run this same copy of the package."""

import os
import shlex
import sysconfig
from pathlib import Path

from gxeflow.bundle import PACKAGE
from gxeflow.files.atomic import atomic_path
from gxeflow.pipeline.paths import Paths


def expose_command(paths: Paths, *, under_conda: bool) -> None:
    folder = _write_launcher(paths.launcher).parent.resolve() if under_conda else sysconfig.get_path("scripts")
    os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ.get('PATH', '')}"


def _write_launcher(path: Path) -> Path:
    """A conda environment holds only the libraries, so it can never hold another version of gxeflow."""
    text = f'#!/bin/sh\nexec "$CONDA_PREFIX/bin/python" -P {shlex.quote(str(PACKAGE / "__main__.py"))} "$@"\n'
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        with atomic_path(path) as partial:
            partial.write_text(text, encoding="utf-8")
            partial.chmod(0o755)
    return path
