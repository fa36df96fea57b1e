"""What the server of `warm_start.py` loads, in the order in which a study's jobs need it."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module

from gxeflow.files import formatting
from gxeflow.jobs.runner import function_of
from gxeflow.linalg.hardware import visible_cards
from gxeflow.pipeline.keys import code_digest
from gxeflow.pipeline.task import KINDS

FOR_EVERY_JOB = ("gxeflow.pipeline.loading", "pydantic.type_adapter", "scipy.special", "torch")
FOR_NUMBERS = (
    "gxeflow.linalg.kernels.cpu",
    "gxeflow.linalg.shorts",
    "gxeflow.analyses.robust.fit",
    "gxeflow.analyses.scan.equations",
    "gxeflow.analyses.scan.families.refit",
    "gxeflow.analyses.scan.families.saddlepoint",
)
FOR_FIGURES = ("gxeflow.report.gallery", "matplotlib.backends.backend_agg", "matplotlib.backends.backend_pdf")


def load_for_every_job() -> None:
    """Load what takes so long that no job should be forked without it."""
    code_digest()
    for module in FOR_EVERY_JOB:
        import_module(module)
    import_module("numba.core.registry").cpu_target.target_context.refresh()


def chores() -> Iterator[Callable[[], object]]:
    """List the rest. A job that is forked before its part is done loads that itself."""
    yield from (partial(import_module, module) for module in FOR_NUMBERS)
    yield _load_triton
    yield from (partial(function_of, kind) for kind in KINDS.values())
    yield from (partial(import_module, module) for module in FOR_FIGURES)
    yield formatting.load_loops


def _load_triton() -> None:
    """Triton hashes its own library, which would take each job a second."""
    if visible_cards():
        import_module("gxeflow.linalg.kernels.cuda")
        import_module("triton.runtime.cache").triton_key()
