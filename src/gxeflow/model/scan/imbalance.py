"""Correcting the tests of a binary trait whose rarer class is small, where the normal tail is far too thin."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.special import ndtri_exp
from torch import Tensor

from gxeflow.linalg.spans import spans
from gxeflow.model.arrays import Flags, Floats, Integers
from gxeflow.model.scan.saddlepoint import log_two_sided
from gxeflow.model.scan.statistics import Moments, ScanResults, Withheld
from gxeflow.model.tails import log_chi2_tails

CORRECTED_ABOVE = 2.0  # nearer the centre the normal tail is good, and the saddlepoint formula unstable
ENTRIES_AT_ONCE = {"cpu": 1 << 18, "cuda": 1 << 24}

# Takes variants and a combination of Z's columns for each; returns those combinations as [variants, samples].
Loadings = Callable[[Integers, Floats], Tensor]


def correct(results: ScanResults, moments: Moments, loadings: Loadings, chances: Tensor) -> None:
    """Replace the model-based tests in `results`. Standard errors are rescaled to agree with the new p-values."""
    tested, width = results.withheld == Withheld.NO, moments.u.shape[1]
    a = np.where(tested[:, None, None], moments.a, np.eye(width))

    def corrected(directions: Floats, wanted: Flags) -> tuple[Floats, Floats]:
        """(z², its corrected value) of the unit-variance scores along `directions`."""
        scores = np.where(wanted, (directions * moments.u).sum(1), np.nan)
        squares, chosen = scores**2, np.flatnonzero(np.abs(scores) > CORRECTED_ABOVE)
        for run in spans(len(chosen), max(1, ENTRIES_AT_ONCE[chances.device.type] // len(chances))):
            some = chosen[run]
            found = log_two_sided(loadings(some, directions[some]), chances, chances.new_tensor(scores[some]))
            log_p = found.cpu().numpy()
            squares[some] = np.where(np.isfinite(log_p), ndtri_exp(log_p - np.log(2)) ** 2, squares[some])
        return scores**2, squares

    def widening(normal: Floats, squares: Floats) -> Floats:
        return np.sqrt(np.divide(normal, squares, out=np.ones_like(normal), where=squares > 0))

    has_margin, marginal = np.isfinite(results.se_marginal), np.zeros_like(moments.u)
    marginal[:, 0] = results.se_marginal
    normal, joint = corrected(marginal, has_margin)
    results.se_marginal *= widening(normal, joint)
    results.log_p_marginal = log_chi2_tails(joint, 1)

    inverse = np.linalg.inv(a)
    for term in range(1, width):
        normal, squares = corrected(inverse[:, term] / np.sqrt(inverse[:, term, term, None]), tested)
        factor = widening(normal, squares)
        results.se[:, term - 1] *= factor
        results.cov_g_gxe[:, term - 1] *= factor
        results.log_p[:, term - 1] = log_chi2_tails(squares, 1)
    # Uncorrelated scores add up to the tests of several terms. The last is the last contrast, just corrected.
    whitening = np.linalg.inv(np.linalg.cholesky(a)).astype(float)
    together = np.sum([squares, *(corrected(whitening[:, term], tested)[1] for term in range(1, width - 1))], axis=0)
    results.log_p_all = log_chi2_tails(together, width - 1)
    results.log_p_joint = log_chi2_tails(joint + together, width)


def chances_of(residual: Tensor) -> Tensor:
    """μ from y − μ, for y of 0 or 1."""
    return torch.where(residual > 0, 1 - residual, -residual).clamp(1e-15, 1 - 1e-15)
