"""What the families share whose null model takes several Newton steps, and whose strong variants therefore do too."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from gxeflow.analyses.scan.column import Withheld
from gxeflow.analyses.scan.family import Family
from gxeflow.analyses.scan.null_model import NullDesign, NullFit
from gxeflow.analyses.statistics import CERTAIN, ITERATION_LIMIT
from gxeflow.arrays import Flags, Floats
from gxeflow.errors import ConvergenceError
from gxeflow.files.formatting import DIGITS

if TYPE_CHECKING:
    from gxeflow.analyses.scan.results import ScanResults
    from gxeflow.analyses.scan.weights import TraitWeights

REFIT_BELOW = 1e-3
# One step's error grows with the main effect. Beyond this log ratio, a weaker p-value is enough for a refit.
LARGE_EFFECT, LARGE_EFFECT_BELOW = 0.5, 0.01
# A z is moved by a few hundredths of the log ratios times their z. In a large study, this much needs no refit.
NEARLY_LINEAR = 1
SEPARATED_BY_CURVE = 0.01  # a curve that does fit may still leave the most extreme exposures no risk
LEAST_WEIGHT, LONGEST_STEP = 1e-12, 5


@dataclass(frozen=True)
class Refitted(Family):
    """A variant is refitted if it has a p-value under `refit_below`, which is 0 for no refits."""

    refit_below: float
    own_keys = ("refit",)

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        with_margin = max(REFIT_BELOW, min(1, 10 * options["lead_p"]))
        return cls(with_margin if options["refit"] else 0)

    @staticmethod
    def takes(trait: Floats) -> bool:
        return True

    def model_name(self, name: str) -> str:
        refits = ", or to convergence where refitted is 1" if self.refit_below else ""
        return f"{name}, one Newton step from the null{refits}"

    def to_refit(self, results: "ScanResults", trait: "TraitWeights") -> Flags:
        if not self.refit_below:
            return np.zeros(len(results), bool)
        tests = np.column_stack([results.log_p, results.log_p_all, results.log_p_joint, results.log_p_marginal])
        is_large = (np.abs(results.beta_marginal) > LARGE_EFFECT) & (
            results.log_p_marginal < math.log(LARGE_EFFECT_BELOW)
        )
        chosen = (tests <= math.log(self.refit_below)).any(1) | is_large
        if not (may_be_rough := results.get("digits") < DIGITS).any():
            return chosen
        effects, errors = np.column_stack([results.beta_g, results.beta]), np.column_stack([results.se_g, results.se])
        return chosen & ~(may_be_rough & (effects**2 / errors @ trait.reaches <= NEARLY_LINEAR))


class _Fit(Protocol):
    @property
    def converged(self) -> bool: ...

    @property
    def separated(self) -> Flags: ...


Fit = TypeVar("Fit", bound=_Fit)


def with_what_curve_fits(design: NullDesign, fit_on: Callable[[Floats], Fit]) -> tuple[Fit, int]:
    """Fit the whole curve, else e² alone, else none, and count the columns that are dropped.

    Beyond a knot with no cases, a spline has no finite fit.
    """
    fit = fit_on(design.columns)
    if not design.n_curved or (fit.converged and not fit.separated.any()):
        return fit, 0
    straight = fit_on(design.straightened(design.n_curved).columns)

    def holds(curved: Fit) -> bool:
        more_separated = curved.separated.sum() - straight.separated.sum()
        return curved.converged and more_separated <= SEPARATED_BY_CURVE * len(design.columns)

    if holds(fit):
        return fit, 0
    squared = fit_on(design.straightened(design.n_curved - design.n_squares).columns)
    return (squared, design.n_curved - design.n_squares) if holds(squared) else (straight, design.n_curved)


class RateFit(NamedTuple):
    """A fit of a log rate. The rate of a `separated` sample falls without end."""

    slopes: Floats
    expected: Floats
    information: Floats
    separated: Flags
    converged: bool


def fit_rate(
    x: Floats,
    counts: Floats,
    start: Floats,
    at: Callable[[Floats], tuple[float, Floats]],
    information: Callable[[Floats, Floats], Floats],
) -> RateFit:
    """Maximise a likelihood by Newton's method. Its score is X′(counts − expected).

    `at` gives the likelihood and the expected counts from the log rates, and `information` takes the last two.
    """
    slopes, rates, converged = start, x @ start, False
    likelihood, expected = at(rates)
    for _ in range(2 * ITERATION_LIMIT):
        score, matrix = np.dot(counts - expected, x), information(rates, expected)
        step, separated = (
            np.linalg.lstsq(matrix, score, rcond=1e-14)[0],
            rates < rates[counts > 0].min() + math.log(CERTAIN),
        )
        if converged := bool(score @ step < (1e-9 if separated.any() else 1e-16)):
            break
        step /= max(1, (x @ step).max() / LONGEST_STEP)
        with np.errstate(all="ignore"):
            while not (trial := at(rates := x @ (slopes + step)))[0] >= likelihood - 1e-12 * abs(likelihood):
                step /= 2
        slopes, (likelihood, expected) = slopes + step, trial
    return RateFit(slopes, expected, matrix, separated, converged)


def null_fit_of_rates(
    design: NullDesign, counts: Floats, fit_on: Callable[[Floats], RateFit], noun: str
) -> tuple[RateFit, NullFit]:
    """Fit a log rate as far as the `counts`, which are so called, allow."""
    if (n_positive := np.count_nonzero(counts)) <= len(design.names) - design.n_curved:
        raise ConvergenceError(
            f"only {n_positive:,} samples have {noun}, too few for {len(design.names):,} columns; use fewer covariates"
        )
    fit, n_dropped = with_what_curve_fits(design, fit_on)
    slopes = fit.slopes[-(len(design.names) - n_dropped - 1) :]
    suspect, notes = design.names[1 + int(np.abs(slopes).argmax())], []
    if not fit.converged:
        raise ConvergenceError(f"the model has no solution, as {suspect!r} predicts the {noun} exactly; remove it")
    if fit.separated.any():
        notes.append(f"{suspect!r} leaves {fit.separated.sum():,} samples no {noun}, so they add nothing to the scan")
    if n_dropped:
        notes.append(f"the {noun} are too few for the exposure's curve, which loses {n_dropped} terms")
    has_none = bool(design.stratum_names) and not (counts @ design.strata).all()
    withheld = Withheld.ONE_CLASS if has_none else Withheld.NO
    weights = fit.expected.clip(LEAST_WEIGHT)
    return fit, NullFit(counts - fit.expected, weights, slopes, withheld=withheld, n_dropped=n_dropped, notes=notes)
