"""Two nested regressions from one factor: on a design's first two terms, and on all three.

Each sample's leverage is split by term too. The first term must have orthogonal columns of mean square 1.
"""

import logging
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from gxeflow.arrays import length, spans
from gxeflow.errors import ConvergenceError
from gxeflow.linalg.design_matrix import PRODUCT_TILE_SAMPLES, DesignMatrix
from gxeflow.linalg.gram import Gram
from gxeflow.linalg.least_squares import prepare
from gxeflow.linalg.preconditioner import Preconditioner, precondition_leading

log = logging.getLogger(__name__)

# Leverages sum to the rank. In low precision they may miss it by this many standard deviations of its χ².
TOLERATED_DRIFT = 0.1


@dataclass(frozen=True, eq=False)
class Regression:
    design: DesignMatrix
    gram: Gram
    inverse: Preconditioner

    @property
    def rank(self) -> int:
        return int(self.inverse.kept.sum())


@dataclass(frozen=True, eq=False)
class Nested:
    """`leverages` is [3, samples], and `ranks` their sums: what each term adds to those before it.

    `dtype` is the precision that was enough for them.
    """

    inner: Regression
    whole: Regression
    leverages: Tensor
    ranks: tuple[int, int, int]
    dtype: torch.dtype


def nest(design: DesignMatrix, gram: Gram, *, exact_work: float) -> Nested:
    """Above `exact_work` multiplications, tries leverages in low precision, then in float64, then with an exact A."""
    large = design.n_samples * design.n_columns**2 > exact_work
    dtypes = [design.workspace.rough_dtype] * large + [torch.float64]
    if (nested := _nest(design, gram, dtypes)) is None:
        design.workspace.journal.forget_all()  # a saved factor would keep its memory
        gram.make_exact(design)
        nested = _nest(design, gram, dtypes)
    assert nested is not None
    return nested


def _nest(design: DesignMatrix, gram: Gram, dtypes: list[torch.dtype]) -> Nested | None:
    """None if the rounding in a low-precision A hides the ranks, or keeps the leverages from summing to them."""
    whole, first_terms = Regression(design, gram, prepare(design, gram)), design.leading(2)
    corner = gram.leading(first_terms.n_columns)
    try:
        inner = Regression(first_terms, corner, precondition_leading(first_terms, corner, whole.inverse))
    except ConvergenceError:
        if not gram.noise:
            raise
        return None
    fixed = len(design.terms[0])
    ranks = fixed, inner.rank - fixed, whole.rank - inner.rank
    for dtype in dtypes[:1] if gram.noise else dtypes:
        leverages = _leverages(inner, whole, dtype)
        if dtype == torch.float64 and not gram.noise:
            return Nested(inner, whole, leverages, ranks, dtype)
        sums = leverages.sum(1).tolist()
        if all(abs(got - rank) <= TOLERATED_DRIFT * math.sqrt(2 * rank) for got, rank in zip(sums, ranks, strict=True)):
            # Rounding errs the same way for every sample, so the known sums remove nearly all of it.
            factors = [rank / got if rank else 0 for got, rank in zip(sums, ranks, strict=True)]
            return Nested(inner, whole, leverages * leverages.new_tensor(factors)[:, None], ranks, dtype)
        log.info("Leverages in %s sum to %s where the ranks are %s, so they are taken again", dtype, sums, ranks)
    return None


def _leverages(inner: Regression, whole: Regression, dtype: torch.dtype) -> Tensor:
    """Each term's sums of squares in the rows of the orthonormal basis X L⁻′, tile by tile."""
    design, factor, journal = whole.design, whole.inverse.factor, whole.design.workspace.journal
    squares, done = torch.zeros((3, design.n_samples), dtype=torch.float64, device=design.workspace.device), 0
    name = f"leverages in {dtype} from the {factor.name}"
    if saved := journal.resume(name):
        squares, done = torch.from_numpy(saved["squares"]).to(squares.device), int(saved["done"])
    journal.track(name, lambda: {"done": done, "squares": squares})
    wide = torch.promote_types(dtype, torch.float32)
    for samples, tile in design.tiles(dtype, PRODUCT_TILE_SAMPLES[squares.device.type], start=done):
        factor.whiten(tile)
        for total, span in zip(squares, design.term_spans, strict=True):
            for rows in spans(length(span), design.workspace.placement.panel_rows):
                total[samples] += tile[span][rows, : length(samples)].to(wide).square_().sum(0)
        done = samples.stop
        journal.tick("leverages", done, design.n_samples)
    inner_extra, whole_extra = _extra_squares(inner), _extra_squares(whole)
    extra = torch.stack([torch.zeros_like(inner_extra), inner_extra, whole_extra - inner_extra])
    return (squares + extra).clamp_min_(0) / design.n_samples


def _extra_squares(regression: Regression) -> Tensor:
    """What the nearly redundant columns add. They are not in the factor, and need float64."""
    extra = regression.inverse.extra
    if extra.shape[1] == 0:
        return extra.new_zeros(regression.design.n_samples)
    return torch.cat([values.square_().sum(0) for _, values in regression.design.predict(extra)])
