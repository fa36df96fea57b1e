"""gpuls.py's own functions, timed on the same data. Where a whole step would take minutes, a part is scaled up."""

import importlib.util
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pynvml  # noqa: F401  gpuls.py runs pip if any of its imports fails
import scipy.sparse.linalg
import scipy.stats  # noqa: F401
import torch

from gxeflow.analyses.regression import Design, E, Targets
from gxeflow.arrays import Floats
from gxeflow.files.hdf5 import read_arrays
from gxeflow.jobs.runner import scope_of
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.tasks import Solve

RANKED_COLUMNS = 40
GRAM_ROWS = 4000
TIMED_ITERATIONS = 5


def load_gpuls(path: Path) -> Any:
    stand_ins = dict.fromkeys(("rpy2", "rpy2.rinterface_lib", "rpy2.robjects"), mock.MagicMock())
    with mock.patch.dict(sys.modules, stand_ins):
        spec = importlib.util.spec_from_file_location("gpuls", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    module._message = lambda *_: None
    return module


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


@dataclass
class FirstBlock:
    """A study's first block as MonsterLM hands it to gpuls.py. The study has one sample set, of everyone."""

    plan: Plan

    def __post_init__(self) -> None:
        schedule = Schedule(self.plan)
        self.part, fits = schedule.blocks.parts[0], next(iter(schedule.regressions.fits.values()))
        self.solves = [Solve(fit.fitting, self.part, self.plan.hardware) for fit in fits]  # of G, and of G×E
        scope, fitting = scope_of(schedule, self.solves[1]), self.solves[1].fitting
        (variants,) = scope.blocks([self.part])
        (self._store,), (self._variants,) = variants.files.values(), variants.pieces.values()
        self.shape = self.plan.n_samples, self.part.block.n_variants
        design = read_arrays(scope.path(fitting.model.design), Design)
        self.exposure = design.exposures[E][np.argsort(design.order)][:, None]
        self.traits = read_arrays(scope.path(fitting.batch.targets), Targets).values

    def standardised(self, n_variants: int | None = None) -> Floats:
        chosen = self._variants[:n_variants]
        matrix = np.empty((self.shape[0], len(chosen)))
        for start in range(0, len(chosen), 100):
            calls = self._store.values(chosen[start : start + 100]).astype(float)
            centred = np.nan_to_num(calls - np.nanmean(calls, 1, keepdims=True))
            matrix[:, start : start + 100] = (centred / centred.std(1, ddof=1, keepdims=True)).T
        return matrix


def whole_steps(gpuls: Any, block: FirstBlock) -> tuple[float, dict[str, tuple[Floats, Floats]]]:
    """The seconds of A of G, the ranks of G×E and A of G×E; and each model's (R², coefficients) from that A."""
    g = block.standardised()
    first, a_of_g = timed(gpuls.A_cpu, g)
    second, product = timed(lambda: gpuls.quantile_normalize(g * block.exposure))
    third, a_of_product = timed(gpuls.A_cpu, product)
    answers = {}
    for name, design, a in (("G", g, a_of_g), ("GxE", product, a_of_product)):
        beta = torch.linalg.solve(a, gpuls.b_cpu(design, block.traits)).numpy()
        answers[name] = (design @ beta).var(0, ddof=1), beta
    return first + second + third, answers


def scaled_ranks_and_grams(gpuls: Any, block: FirstBlock) -> tuple[float, float]:
    """Seconds for the ranks of G×E, and for both Grams."""
    n, p = block.shape
    ranks, _ = timed(gpuls.quantile_normalize, block.standardised(RANKED_COLUMNS) * block.exposure)
    rows = min(n, GRAM_ROWS * max(1, (25_000 // p) ** 2))
    gram, _ = timed(gpuls.A_cpu, np.random.default_rng(0).standard_normal((rows, p)))
    return ranks * p / RANKED_COLUMNS, 2 * gram * n / rows


def scaled_solve(gpuls: Any, a: torch.Tensor, b: torch.Tensor) -> tuple[float, int]:
    """(Seconds, iterations) of `beta_gpu_block`, which copies A to the card in every iteration.

    The count comes from `beta_gpu`, which has the same recurrence and stopping rule but keeps A there.
    """
    gpuls.initialize_all_gpus()
    with mock.patch.object(torch, "matmul", wraps=torch.matmul) as products:
        gpuls.beta_gpu(a, b)
    iterations, moments, multiply = products.call_count, [], torch.matmul
    products.reset_mock()

    def counted(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        if left.shape == a.shape:
            moments.append(time.perf_counter())
        if len(moments) > TIMED_ITERATIONS:
            raise StopIteration
        return multiply(left, right)

    with mock.patch.object(torch, "matmul", counted), suppress(StopIteration):
        gpuls.beta_gpu_block(a, b)
    return iterations * (moments[-1] - moments[0]) / TIMED_ITERATIONS, iterations
