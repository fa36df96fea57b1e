"""`robust`: a leave-one-out estimator of G and G×E, after Kline, Saggio and Sølvsten, Econometrica 2020.

Each trait is cleared of the nuisance columns N [samples, k]: the covariates, the exposure e, their products, and a
spline in e. That gives r [samples], on the raw and on the rank scale. In each block of standardised genotypes
g [samples, variants], r is regressed on [N, g] and on [N, g, g∘e]. Each sample's leverage turns those fits into
predictions u of its G and its G×E value from the other samples alone, so that its own noise cannot pose as either:

    estimate = Σ over blocks and samples of r u, as a share of the trait's sum of squares after the covariates

Two things make that hold on a real genome. The regressions have a ridge on each variant's columns, so a block spends
few degrees of freedom and needs no rank. `balance.py` sets it so that every variant counts equally. And u is divided
by κ, the number of times that the blocks count a component's variance: LD across their borders raises it, and the
ridge lowers it. `probes.py` measures κ. Relatives share their noise, so each family is left out whole.

This module states the design, prepares the traits and chooses the blocks. `fit.py` does the work in each block, and
`estimation.py` adds the blocks up. `findings.py` tests what else could have made the G×E, and `predictions.py` makes
a covariate for the scan.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gxeflow.analyses.regression import (
    BlockAnalysis,
    BlockFit,
    Design,
    E,
    Effort,
    Options,
    Outline,
    Size,
    Targets,
    Term,
)
from gxeflow.analyses.robust.estimation import (
    COMPONENTS,
    MOST_LEVERAGE,
    SCALES,
    condense,
    count_null_traits,
    estimates,
    most_probes,
)
from gxeflow.analyses.robust.findings import N_BINS, LatentScale, findings
from gxeflow.analyses.statistics import KNOTS, Observation, curve_terms, is_binary, rank_normal, weighted_residuals
from gxeflow.arrays import Floats, Integers
from gxeflow.cohort.variables import Context, with_intercept
from gxeflow.genotypes.blocks import SampleRows, Split, VariantSet
from gxeflow.linalg.groups import Groups
from gxeflow.threads import in_threads, job_threads

if TYPE_CHECKING:
    from gxeflow.analyses.driver import Equations
    from gxeflow.linalg.allocation import Allocation

LARGEST_OWN_BLOCK = 2500  # a block's cost for each variant grows with its size, and its precision hardly does
HEAVIEST_LOAD = 0.5
TARGETS = (*SCALES, "latent score", "latent score times e", "cleared of the covariates alone")
MEAN_PENALTY, USUAL_RIDGE = 4, 0.5  # the balanced penalties have that geometric mean with that `ridge`
BALANCING_SAMPLES, STRETCH_VARIANTS = 5000, 10_000
# Leaving out more loses too much of a block's fit, or takes longer than the fit itself.
LARGEST_FAMILY_SHARE, LARGEST_FAMILY = 0.02, 2000
BINARY_WARNING = (
    "the trait is binary and is analysed as 0 and 1, so its G×E can be an effect of scale alone: where the exposure "
    "raises the risk, every allele's effect on the risk grows with it. `robust` gives the pair a verdict on that"
)
SHRUNK_WARNING = (
    "with a ridge and `robust.calibrate: false`, nothing undoes the shrinkage, so the estimates are too low"
)


def outlines(context: Context, options: Options) -> list[Outline]:
    curved = 0 if is_binary(context.exposure) else 1 + len(KNOTS)
    size = Size(len(context.exposure), len(COMPONENTS), 2 * (1 + len(context.covariates.names)) + curved)
    return [Outline("joint", size, uses_exposure=True, uses_covariates=True)]


def design(model: str, context: Context, options: Options) -> Design:
    order, family_counts, _ = _order_by_family(context)
    return Design(
        terms=[Term("G"), Term("GxE", E)],
        order=order,
        exposures={E: _exposure(context)[order]},
        fixed=nuisance_basis(context)[order],
        exposure_columns={E: 1 + len(context.covariates.names)},
        family_counts=family_counts,
    )


def targets(traits: Floats, context: Context, options: Options) -> Targets:
    """Make each trait's `TARGETS`. A trait may have NaN, for samples that are then weighted away.

    The option `prevalences` has each trait's in the population, where one is given.
    """
    basis, observation, n_samples = np.asfortranarray(nuisance_basis(context)), Observation(context), len(traits)
    columns, squares = (np.zeros((traits.shape[1], len(own), n_samples)) for own in (TARGETS, SCALES))
    (order, family_counts, too_large), n_covariates = _order_by_family(context), 1 + len(context.covariates.names)
    latent_scale = LatentScale(
        _exposure(context), basis, n_covariates, Groups(n_samples, family_counts).dealt(N_BINS)[order.argsort()]
    )
    prevalences = options.get("prevalences") or [None] * traits.shape[1]

    def prepare(index: int) -> dict[str, Any]:
        trait = traits[:, index]
        observed = ~np.isnan(trait)
        weights, values = observation.weights(observed), np.zeros((len(SCALES), len(trait)))
        values[:, observed] = trait[observed] - trait[observed].mean(), rank_normal(trait[observed])
        cleared, adjusted = weighted_residuals(values, basis, weights, n_covariates)
        own, (scores, found) = weights * adjusted**2, latent_scale(trait, weights, prevalences[index])
        columns[index] = *(weights * cleared), *scores, weights * adjusted[0] / math.sqrt(own[0].mean())
        squares[index] = own[:, order]
        # Each bin's part in the trait's variance, and in the mean that an estimate's terms vary about.
        return found | {"binned_shares": latent_scale.binned(own[0] / own[0].sum() + 1 / n_samples)}

    found, residuals = list(in_threads(prepare, range(traits.shape[1]), job_threads())), columns[:, : len(SCALES)]
    statistics = {name: np.array([own[name] for own in found], dtype=float) for name in found[0]}
    statistics |= {"squares": squares, "total": squares.sum(2)}
    statistics["unit"] = np.einsum("tsn,tsn->ts", residuals, residuals) / n_samples
    if context.relatives:
        statistics |= {
            "family_counts": np.tile(family_counts, (len(squares), 1)),
            "too_large": np.full(len(squares), too_large),
        }
    return Targets(columns.reshape(-1, n_samples).T, statistics)


def shares(traits: Floats, context: Context, basis: Floats) -> Floats:
    """The raw-scale residuals r [samples, traits], for the analyses of moments.

    They are in units of the standard deviation that the covariates leave. The covariates are the first columns of
    `basis`.
    """
    basis, observation, n_covariates = np.asfortranarray(basis), Observation(context), 1 + len(context.covariates.names)

    def prepared(trait: Floats) -> Floats:
        weights = observation.weights(observed := ~np.isnan(trait))
        values = np.where(observed, trait - trait[observed].mean(), 0)
        cleared, adjusted = weighted_residuals(values[None], basis, weights, n_covariates)
        return (weights * cleared)[0] / math.sqrt((weights * adjusted**2).mean())

    return np.array(list(in_threads(prepared, traits.T, job_threads()))).T


def split(context: Context, options: Options, block_size: int | None, n_variants: int) -> Split:
    """The blocks' size m, for n samples and M variants in all. A size that the user set stands, if it can.

    A ridge leaves some of G unfitted, which lowers G×E by up to G m / 3n. That is negligible if m is under n / 25,
    or beside the standard error if m is under 6 √M. And the spread grows with a typical sample's load m (1 + e²) / n.
    """
    ridge, n_samples = options["ridge"], len(context.exposure)
    squares = np.sort(_exposure(context) ** 2)
    typical = squares[np.searchsorted(squares.cumsum(), n_samples / 2)]  # half of e's variance lies in larger ones
    at_unit_load = n_samples / (1 + typical)
    size = own_block_size(n_samples, n_variants, at_unit_load)
    # A sample's leverage is at most load / (load + ridge), and from `MOST_LEVERAGE` on it is left out.
    refused_from = at_unit_load * max(1, ridge * MOST_LEVERAGE / (1 - MOST_LEVERAGE))
    return Split(max(size, int(refused_from)) if block_size else size, size)


def own_block_size(n_samples: int, n_variants: int, at_unit_load: float) -> int:
    size = LARGEST_OWN_BLOCK
    while size > max(1, min(HEAVIEST_LOAD * at_unit_load, max(n_samples / 25, 6 * math.sqrt(n_variants)))):
        size //= 2  # few sizes, so that sample sets mostly share their blocks
    return size


def trait_caveats(trait: Floats) -> list[str]:
    """Give the warning of `partition` and `joint` for a trait that they take on its own scale only."""
    return [BINARY_WARNING] if is_binary(trait) else []


def caveats(trait: Floats, options: Options) -> list[str]:
    return [] if options["calibrate"] else [SHRUNK_WARNING]


def effort(options: Options) -> Effort:
    """The work of one block beyond least squares. The leverages cost as much as another A."""
    kept = (2 if options.get("predicted_scale") else 1) * len(SCALES) / len(TARGETS)
    return Effort(extra_grams=1, regressions=2, simulations=count_null_traits(options), keeps_samples=kept)


def _fit(equations: "Equations", options: Options) -> BlockFit:
    from gxeflow.analyses.robust.fit import fit_leaving_one_out

    return fit_leaving_one_out(equations, options)


def _probes(design: Design, blocks: Sequence[VariantSet], rows: SampleRows) -> Floats:
    from gxeflow.analyses.robust.probes import make_probes

    return make_probes(design, blocks, rows)


def _penalties(blocks: Sequence[VariantSet], rows: SampleRows, covariates: Floats, allocation: "Allocation") -> Floats:
    from gxeflow.analyses.robust.balance import balance

    return balance(blocks, rows, covariates, allocation)


ANALYSIS = BlockAnalysis(
    outlines,
    design,
    targets,
    estimates,
    fit=_fit,
    findings=findings,
    targets_per_trait=len(TARGETS),
    exact_work=1e11,  # for the leverages too
    effort=effort,
    condense=condense,
    split=split,
    is_penalised=True,
    most_probes=lambda options, n_samples: 3 * most_probes(n_samples) if options["calibrate"] else 0,
    probes=_probes,
    penalties=_penalties,
    caveats=caveats,
    weights_gaps=True,
    keeps_relatives=True,
)


def nuisance_basis(context: Context) -> Floats:
    """Orthogonal columns of mean square 1 for [1, covariates, e, covariates × e, a spline in e], in that order."""
    e, covariates = _exposure(context), context.covariates.values - context.covariates.values.mean(0)
    columns = [covariates, e[:, None], covariates * e[:, None]]
    if not is_binary(context.exposure):
        columns.append(curve_terms(e))
    return np.linalg.qr(with_intercept(*columns)[0])[0] * math.sqrt(len(e))


def _exposure(context: Context) -> Floats:
    return (context.exposure - context.exposure.mean()) / context.exposure.std()


def _order_by_family(context: Context) -> tuple[Integers, Integers, int]:
    """The samples' order, the families of each size that end it, and the samples in families too large for that.

    Sorted, a binary exposure makes two runs of samples, in each of which A is an exact integer Gram.
    """
    n_samples = len(context.exposure)
    if not context.relatives:
        return np.argsort(context.exposure, kind="stable"), np.empty(0, np.int64), 0
    families = context.relatives.families(n_samples)
    sizes = np.bincount(families)[families]
    is_too_large = sizes > max(1, min(LARGEST_FAMILY, LARGEST_FAMILY_SHARE * n_samples))
    sizes[is_too_large] = 1
    counts = np.bincount(sizes[sizes > 1])
    order = np.lexsort((context.exposure, families * (sizes > 1), sizes))
    return order, counts // np.arange(len(counts)).clip(1), int(is_too_large.sum())
