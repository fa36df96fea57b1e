"""A = X′X / n, by the fastest route that the design allows."""

import math
from dataclasses import dataclass

from gxeflow.linalg.count_gram import count_gram
from gxeflow.linalg.design_matrix import DesignMatrix
from gxeflow.linalg.panels import SymmetricMatrix
from gxeflow.linalg.products import sum_cheaply, sum_exactly

# Below this many multiplications, float64 takes less time than refining a cheap A would.
EXACT_WORK = 2e10
# Sums in float32, truncated as tensor cores do it, move a zero eigenvalue by about this much.
FLOAT32_NOISE = 1e-5


@dataclass
class Gram:
    """A stored A, exact or cheap.

    `noise` is how far rounding may have moved a small eigenvalue of the unit-diagonal A; 0 if exact.
    """

    matrix: SymmetricMatrix
    noise: float

    def leading(self, size: int) -> "Gram":
        return Gram(self.matrix.leading(size), self.noise)

    def make_exact(self, design: DesignMatrix) -> None:
        self.matrix.panels.clear()  # there is room for only one A
        self.matrix, self.noise = build_gram(design, exact_work=math.inf).matrix, 0.0


def build_gram(design: DesignMatrix, *, exact_work: float = EXACT_WORK, has_ridge: bool = False) -> Gram:
    """An exact A if integer products can give it or the work is within `exact_work`, else a cheap one.

    With a ridge that may be rougher still, and its `noise` then only says that it is not exact.
    """
    journal = design.workspace.journal
    name = f"A in panels of {design.workspace.placement.panel_rows}"
    if saved := journal.resume(name):
        gram = Gram(SymmetricMatrix(design.n_columns, design.workspace), float(saved["noise"]))
        gram.matrix.restore(saved)
    else:
        journal.forget(name)  # it may still hold a cheap A, which this one replaces
        gram = _computed(design, exact_work, has_ridge=has_ridge)
    journal.track(name, lambda: {"noise": gram.noise, **gram.matrix.snapshot()})
    return gram


def _computed(design: DesignMatrix, exact_work: float, *, has_ridge: bool) -> Gram:
    matrix, noise = count_gram(design), 0.0
    if matrix is None and design.n_samples * design.n_columns**2 <= exact_work:
        matrix = sum_exactly(design, "exact A")
    elif matrix is None:
        matrix, rounding = sum_cheaply(design, "cheap A", has_ridge=has_ridge)
        noise = max(FLOAT32_NOISE, float((rounding / matrix.diagonal()).nan_to_num().max()))
    for _, panel in matrix:
        panel /= design.n_samples
    matrix.symmetrise()
    return Gram(matrix, noise)
