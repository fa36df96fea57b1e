"""`gxeflow warm`"""

import gc
import importlib
from argparse import Namespace

from gxeflow.cli import run_command
from gxeflow.stages import STAGE_MODULES, WARM_RULES
from gxeflow.stages.warm_start import serve


def main(options: Namespace) -> None:
    gc.disable()
    for module in (*(f"gxeflow.stages.{STAGE_MODULES[rule]}" for rule in WARM_RULES), "gxeflow.linalg.kernels.cpu"):
        importlib.import_module(module)
    importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
    gc.freeze()
    gc.enable()
    serve(options.descriptor, run_command)
