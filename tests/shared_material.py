"""Data and reference code that stand beside the checkout, in `../shared`."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("GXEFLOW_SHARED", Path(__file__).resolve().parents[2] / "shared"))

# The mice are all relatives. Other programs' results on them allow for nothing, and so must those that are compared.
UNADJUSTED = {"samples": {"kinship": "none"}, "ancestry": {"components": 0}}


def shared(relative):
    """A path in the shared folder. Without the folder a test skips, except in CI."""
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{SHARED} is missing")
    return SHARED / relative


def reference(name):
    spec = importlib.util.spec_from_file_location(f"reference_{name}", shared(f"reference/{name}.py"))
    module = importlib.util.module_from_spec(spec)
    with pytest.MonkeyPatch.context() as patch:  # some import the others
        patch.setattr(sys, "path", [str(shared("reference")), *sys.path])
        spec.loader.exec_module(module)
    return module
