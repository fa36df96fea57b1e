"""An interaction lead, fitted again with its rival explanations: dominance, other scales, the exposure, and X."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from gxeflow.analyses import latent
from gxeflow.analyses.scan import verdicts
from gxeflow.analyses.scan.null_model import NullDesign, NullFit
from gxeflow.analyses.scan.trends import Slopes
from gxeflow.analyses.scan.verdicts import SLACK, Effects
from gxeflow.analyses.statistics import weighted_gram
from gxeflow.arrays import Floats
from gxeflow.cohort.variables import with_intercept
from gxeflow.errors import ConvergenceError
from gxeflow.genotypes.sex import Males
from gxeflow.wording import Verdict

if TYPE_CHECKING:
    from gxeflow.analyses.scan.family import Family, TraitModel

Made = TypeVar("Made")
END_QUANTILES = 0.1, 0.9
LINKED, SAME_VARIANT = 0.1, 0.99  # correlations
NOTHING = 1e-9  # of a column's variance


def one_step(
    z: Floats, x: Floats, residual: Floats, weights: Floats, noise: Floats | None = None
) -> tuple[Floats, Floats]:
    """Give the effects of z [samples, k] given x, one Newton step from a fit on x, and their covariance.

    `noise` has the residuals' variances, if their squares are not to stand for those.
    """
    weighted = z * weights[:, None]
    z = z - x @ np.linalg.lstsq(weighted_gram(x, weights), np.dot(x.T, weighted), rcond=1e-12)[0]
    inverse = np.linalg.pinv(weighted_gram(z, weights), hermitian=True)
    return inverse @ np.dot(residual, z), inverse @ weighted_gram(z, residual**2 if noise is None else noise) @ inverse


@dataclass(frozen=True, eq=False)
class Refit:
    """A trait's model with one variant g in it, from which its interactions are one step away.

    The other columns are the `fixed` ones and any that are `added`. `terms` are all those of the exposures,
    standardised, and `tested` are the places of those by which the variant leads. `null` is the fit without the
    variant. `known` keeps what does not depend on it, for the other leads that have the same `fixed`.
    """

    family: "Family"
    design: NullDesign
    trait: Floats
    g: Floats
    fixed: Floats
    terms: Floats
    tested: Sequence[int]
    null: NullFit
    added: tuple[Floats, ...] = ()
    known: dict[str, Any] = field(default_factory=dict)

    def shared(self, name: str, make: Callable[[], Made]) -> Made:
        if name not in self.known:
            self.known[name] = make()
        return self.known[name]

    @cached_property
    def columns(self) -> Floats:
        return np.vstack([self.fixed.T, *self.added, (self.g - self.g.mean()) / self.g.std()]).T

    @property
    def x(self) -> Floats:
        """The columns without g."""
        return self.columns[:, :-1] if self.added else self.fixed

    @cached_property
    def products(self) -> Floats:
        """The columns [g, g∘terms]."""
        return np.vstack([self.g, self.g * self.terms.T]).T

    def fit_of(self, family: "Family") -> NullFit:
        names = [*self.design.names, *["the variant"] * (self.columns.shape[1] - len(self.design.names))]
        return family.fit_null(replace(self.design, columns=self.columns, names=names, n_curved=0), self.trait)

    @cached_property
    def fit(self) -> NullFit:
        return self.fit_of(self.family)

    def effects_of(self, fit: NullFit) -> Effects:
        """Step from a fit that has g in it."""
        return self.effects_from(fit.residual, fit.weights, fit.slopes[-1])

    def effects_from(self, residual: Floats, weights: Floats, slope: float = 0, noise: Floats | None = None) -> Effects:
        """Step from a fit in which g, standardised, has that `slope`."""
        weights = weights if len(weights) else np.ones(len(residual))
        noise = weights if noise is None and not self.fit.allows_sandwich else noise
        return self._of_step(*one_step(self.products, self.x, residual, weights, noise), slope)

    def _of_step(self, step: Floats, covariance: Floats, slope: float) -> Effects:
        step[0] += slope / self.g.std()
        kept = [0, *(1 + term for term in self.tested)]
        return Effects(step[kept], covariance[np.ix_(kept, kept)])

    def variances_of(self, z: Floats, fit: NullFit) -> Floats:
        """Give the variances of the effects of z in a fit on it and `x`. With few cases, the model's may be larger."""
        weights = fit.weights if len(fit.weights) else np.ones(len(z))
        noises = [fit.residual**2, *[weights] * (not fit.allows_sandwich)]
        return np.max([one_step(z, self.x, fit.residual, weights, noise)[1].diagonal() for noise in noises], 0)

    def adjusted_for(self, *columns: Floats) -> Self:
        """Add those of some [samples, k] that are new to the model."""
        return replace(self, fixed=with_intercept(self.x[:, 1:], *columns)[0], added=(), known={})

    @cached_property
    def effects(self) -> Effects:
        return self.effects_of(self.fit)

    def on_the_latent_scale(self) -> Effects:
        bins, x = self.shared("bins", partial(latent.bins_of, self.trait)), self.columns[:, 1:]
        return self.effects_from(*latent.scores_and_slopes(latent.fit_probit(bins, x), bins, x))

    def on_the_scale_of_rates(self, counts: Floats, times: Floats, noise: Floats | None) -> Effects:
        """Take effects to add to the rate of `counts` in `times`, and not to multiply it."""
        slopes = np.linalg.lstsq(weighted_gram(self.columns, times), np.dot(counts, self.columns), rcond=1e-12)[0]
        return self.effects_from(counts - times * (self.columns @ slopes), times, slopes[-1], noise)

    def beyond_the_growth_of(self, sizes: Floats) -> Effects:
        """Take out the amplification that there would be if effects grew with the exposure as these sizes do."""
        ones = np.ones(len(sizes))
        fitted = 1 + self.terms @ (slopes := one_step(self.terms, ones[:, None], sizes / sizes.mean(), ones)[0])
        errors = np.sqrt(one_step(self.terms, ones[:, None], sizes / sizes.mean() - fitted, ones)[1].diagonal())
        return self.effects.beyond(slopes[list(self.tested)], errors[list(self.tested)])

    def on_the_exposure(self) -> tuple[Floats, Floats]:
        """Give the variant's effect on each tested term, given the covariates, and that effect's variance."""
        design, visits, g, terms = self.design.by_sample, self.design.visits, self.g, self.terms[:, list(self.tested)]
        g, terms = (visits.means(g), visits.means(terms)) if visits else (g, terms)
        plain, ones = design.columns[:, design.plain], np.ones(len(g))
        residuals = terms - plain @ np.linalg.solve(np.dot(plain.T, plain), np.dot(plain.T, terms))
        steps = [one_step(g[:, None], plain, own, ones) for own in residuals.T]
        return np.array([one.item() for one, _ in steps]), np.array([one.item() for _, one in steps])


class LeadChecks:
    """Gives one scan's interaction leads their verdicts. There are `males` if the scan has variants on X."""

    def __init__(self, model: "TraitModel", trait: Floats, males: Males | None) -> None:
        self._model, self._trait, self._males = model, trait, males
        self._deviations, self._known = model.design.terms.std(0), dict[str, Any]()

    def cells(
        self,
        g: Floats,
        stronger: Floats | None,
        tested: Sequence[int],
        log_p: float,
        slopes: Slopes,
        *,
        on_x: bool,
        is_lax: bool = False,
        is_variant: bool = True,
    ) -> dict[str, Any]:
        """`g` has no gaps, `log_p` is the lead's in the scan, and `slopes` are those of the `tested` terms.

        The lead may only tag the dominance of a `stronger` variant near it. One that `is_lax` is one of few tests.
        """
        model, design, slopes = (
            self._model,
            self._model.design,
            verdicts.standardised_slopes(slopes, self._deviations[tested]),
        )
        sexes = self._males if on_x else None
        males = sexes.is_male if sexes and sexes.are_known and np.ptp(sexes.is_male * 1) else None
        is_halved = males is not None and g[males].max() <= 1.25
        diploid = np.where(males, 2 * g, g) if males is not None and is_halved else g
        design = design if males is None else design.with_sex(males)
        g, diploid = design.by_row(g), design.by_row(diploid)
        males, stronger = (None if one is None else design.by_row(one) for one in (males, stronger))
        lead = model.family.with_lead(
            model.family, design, self._trait, g, design.columns, design.terms / self._deviations, tested, model.fit
        )
        lead = replace(lead, known=self._known) if males is None else lead
        try:
            z = lead.effects.z(lead.effects.direction)
            # Whatever the scan allowed for beyond this refit, such as relatives or a skewed tail, holds for each check.
            factor = min(1, verdicts.z_of(log_p) / max(z, 1e-9))
            dominant = replace(lead, added=_heterozygotes(g)) if is_variant else lead
            # With males as 0 and 1, every variant would seem to have an effect on sex.
            on_exposure = replace(lead, g=diploid).on_the_exposure()
            own, other = self._checks(dominant, lead, on_exposure, slopes, factor), {}
            if stronger is not None and LINKED < abs(np.corrcoef(g, stronger)[0, 1]) < SAME_VARIANT:
                tagging = dominant.adjusted_for(np.array([stronger, *_heterozygotes(stronger)]).T)
                own[Verdict.DOMINANCE].append(factor * tagging.effects.z(lead.effects.direction))
            if males is not None:
                recoded = diploid if is_halved else np.where(males, g / 2, g)
                other = self._checks(replace(dominant, g=recoded), lead, on_exposure, slopes, factor)
            elif sexes and not sexes.are_known:
                other = {Verdict.SCALE: [np.nan]}
        except ConvergenceError:
            return {"verdict": Verdict.WEAKENED}
        own = {name: z for name, z in own.items() if is_variant or name != Verdict.DOMINANCE}
        ends = lead.shared(f"ends of {list(tested)}", lambda: _ends(lead.terms[:, tested]))
        is_size_only = verdicts.is_size_only(lead.effects, ends, slopes)
        return verdicts.verdict_cells(
            own, other, is_size_only=is_size_only, own_log_p=log_p if is_lax else -np.inf
        ) | model.family.describe_lead(lead)

    @staticmethod
    def _checks(
        refit: Refit, lead: Refit, on_exposure: tuple[Floats, Floats], slopes: Slopes, factor: float
    ) -> dict[Verdict, list[float]]:
        direction, family = lead.effects.direction, refit.family

        def rescaled(z: float) -> float:
            return z / np.hypot(1, SLACK * max(lead.effects.z(direction) - abs(z), 0))

        prior = family.spread_of_c(refit, slopes)
        by_rival = {
            Verdict.DOMINANCE: [refit.effects],
            Verdict.EXPOSURE: [verdicts.beyond_the_exposure(refit.effects, slopes, on_exposure, prior)],
            Verdict.SCALE: [*verdicts.beyond_the_genome(refit.effects, slopes), *family.less_amplification(refit)],
        }
        found = {name: [one.z(direction) for one in own] for name, own in by_rival.items()}
        found[Verdict.SCALE] += [rescaled(one.z(direction)) for one in family.on_other_scales(refit)]
        found |= {name: [max(one.z(direction) for one in own)] for name, own in family.own_rivals(refit).items()}
        return {name: [factor * z for z in own] for name, own in found.items()}


def _heterozygotes(g: Floats) -> tuple[Floats, ...]:
    """Give the part of being heterozygous that is no line in g, if there is any."""
    centred, own = g - g.mean(), np.abs(g - 1)
    own = own - own.mean() - centred * (np.dot(own, centred) / np.dot(centred, centred))
    return (own / own.std(),) if own.var() > NOTHING * g.var() else ()


def _ends(terms: Floats) -> Floats:
    """Give the low and the high values of a continuous term, or else those of each category."""
    if terms.shape[1] == 1 and len(np.unique(terms)) > 2:
        return np.quantile(terms, END_QUANTILES, axis=0)
    return np.unique(terms, axis=0)
