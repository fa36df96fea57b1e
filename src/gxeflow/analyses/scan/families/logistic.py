"""Binary traits, by logistic regression. The higher of a trait's two values is a case.

Where one class is small, `saddlepoint.py` corrects the tails. `refit.py` runs large effects and possible hits to
convergence.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gxeflow.analyses.scan.column import Withheld
from gxeflow.analyses.scan.families.linear import Linear
from gxeflow.analyses.scan.families.logistic_strata import LogisticStrata
from gxeflow.analyses.scan.families.nonlinear import Refitted, with_what_curve_fits
from gxeflow.analyses.scan.null_model import CASES, NullDesign, NullFit
from gxeflow.analyses.scan.refitted_lead import Refit
from gxeflow.analyses.scan.verdicts import Effects
from gxeflow.analyses.statistics import ITERATION_LIMIT, fit_logistic, is_binary, weighted_gram
from gxeflow.arrays import Flags, Floats
from gxeflow.errors import ConvergenceError

if TYPE_CHECKING:
    from gxeflow.analyses.scan.equations import TestedTrait
    from gxeflow.analyses.scan.results import ScanResults
    from gxeflow.analyses.scan.suspects import Suspects

SADDLEPOINT_BELOW = 0.1
SADDLEPOINT_NOTE = (
    "under a tenth of the samples are in the rarer class, so the scan uses model errors with a saddlepoint correction"
)


@dataclass(frozen=True)
class Logistic(Refitted):
    declared_as = "binary"
    stratified = LogisticStrata

    @staticmethod
    def takes(trait: Floats) -> bool:
        return is_binary(trait)

    def classes(self, trait: Floats) -> dict[str, Flags]:
        return {"controls": trait < trait.max(), CASES: trait == trait.max()}

    def fit_null(self, design: NullDesign, trait: Floats) -> NullFit:
        cases = self.classes(trait)[CASES]
        fit, n_dropped = with_what_curve_fits(design, lambda x: fit_logistic(x, cases))
        separated, suspect = fit.separated, design.names[1 + int(np.abs(fit.slopes[1:]).argmax())]
        if not fit.converged or separated[cases].all() or separated[~cases].all():
            raise ConvergenceError(
                f"the logistic model has no solution within {ITERATION_LIMIT} iterations: {suspect!r} separates "
                f"cases from controls, predicting {int(separated.sum()):,} of {len(cases):,} samples exactly; remove it"
            )
        # A sandwich rests on the few cases who carry the allele, and fails with so few.
        is_balanced, notes = bool(min(cases.sum(), (~cases).sum()) >= SADDLEPOINT_BELOW * len(cases)), []
        if separated.any():
            notes.append(f"{suspect!r} separates {separated.sum():,} samples, which therefore add nothing to the scan")
        if not is_balanced:
            notes.append(SADDLEPOINT_NOTE)
        if n_dropped:
            notes.append(f"the cases are too few for the exposure's curve, which loses {n_dropped} terms")
        by_group = cases @ design.strata
        has_one_class = bool(design.stratum_names) and ((by_group == 0) | (by_group == design.strata.sum(0))).any()
        return NullFit(
            residual=np.where(cases, fit.misfit, -fit.misfit),
            weights=np.maximum(fit.misfit * (1 - fit.misfit), 1e-12),
            slopes=fit.slopes[1:],
            allows_sandwich=is_balanced,
            withheld=Withheld.ONE_CLASS if self.refit_below and has_one_class else Withheld.NO,
            n_dropped=n_dropped,
            notes=notes,
        )

    def describe(self, fit: NullFit) -> dict[str, Any]:
        return {"model": self.model_name("logistic"), "saddlepoint": not fit.allows_sandwich}

    def on_other_scales(self, lead: Refit) -> list[Effects]:
        """Beside the liability there is the risk itself, on which effects may simply add."""
        residual, weights = lead.fit_of(Linear("raw")).residual / np.ptp(lead.trait), np.empty(0)
        # With few cases a sandwich fails, so each sample has the variance that its risk gives it.
        noise = None if lead.fit.allows_sandwich else lead.fit.weights
        return [lead.on_the_latent_scale(), lead.effects_from(residual, weights, noise=noise)]

    def describe_lead(self, lead: Refit) -> dict[str, Any]:
        """Give the relative excess risk due to interaction, for one allele and one step of the exposure.

        The step is from a category's reference to it, or from a continuous exposure's mean to a deviation above.
        The allele is the one that raises the risk, since RERI is not the same for the other, nor its negative.
        """
        if len(lead.tested) > 1:
            return {}
        steps = np.column_stack([(e > 0) * 1.0 if is_binary(e) else e for e in lead.terms.T])
        own = np.column_stack([lead.g, steps, lead.g[:, None] * steps])
        x, sizes = np.hstack([lead.design.columns[:, lead.design.plain], own / own.std(0)]), own.std(0)
        fit = fit_logistic(x, self.classes(lead.trait)[CASES])
        places = np.array([0, 1 + lead.tested[0], 1 + steps.shape[1] + lead.tested[0]]) - len(sizes)
        inverse = np.linalg.pinv(weighted_gram(x, fit.misfit * (1 - fit.misfit)), hermitian=True)[
            np.ix_(places, places)
        ]
        recoding = np.diag(1 / sizes[places])
        overall = (fit.slopes[-len(sizes) :] / sizes) @ np.r_[1, np.zeros(steps.shape[1]), steps.mean(0)]
        if overall < 0 <= lead.g.min() and lead.g.max() <= 2:
            recoding = np.array([[-1, 0, 0], [0, 1, 2], [0, 0, -1]]) @ recoding
        effects = recoding @ fit.slopes[places]
        both, (of_g, of_e) = np.exp(effects.sum()), np.exp(effects[:2])
        gradient = np.array([both - of_g, both - of_e, both]) @ recoding
        found = {"reri": float(both - of_g - of_e + 1), "reri_se": float(np.sqrt(gradient @ inverse @ gradient))}
        return found if fit.converged else {}

    def refine(self, results: "ScanResults", tested: "TestedTrait") -> None:
        from gxeflow.analyses.scan.families import saddlepoint

        if not tested.weights.model.fit.allows_sandwich:
            # The errors are rescaled to agree with the new p-values.
            widening = saddlepoint.correct(results, tested, saddlepoint.Outcomes.binary(tested.weights.residual))
            results.se_marginal *= widening[0]
            results.se *= widening[1:].T
            results.cov_g_gxe *= widening[1:].T

    def refit(self, results: "ScanResults", suspects: "Suspects") -> None:
        from gxeflow.analyses.scan.families import refit

        refit.Refitter(suspects).refit(results)


FAMILY = Logistic
