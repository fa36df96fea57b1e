"""`partition`: G and G×E by annotation, from the moments of marginal scores.

It has `robust`'s X = [N, g, g∘e], its A and its residuals r. Each annotation k, of G and of G×E apart, gives every
variant in it a further variance τₖ. `fit.py` gives each block's

    qₖ = Σ over the annotation's columns of w (x′r)², less the terms that pair a sample with itself

and the matrix T for which q has the expectation T τ. The sums over the blocks give τ, and from that an annotation's
part of the trait's variance. Standard errors are from a jackknife over the blocks, and at least those under the null.
LD across the blocks' borders counts a variance κ times. `robust`'s probes measure that here too.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gxeflow.analyses import robust
from gxeflow.analyses.regression import BlockFit, Effort, Options, OwnTable, Targets
from gxeflow.analyses.robust.estimation import COMPONENTS
from gxeflow.analyses.rows import p_value_cells
from gxeflow.analyses.statistics import jackknife_variance, log_f_tail
from gxeflow.arrays import Floats
from gxeflow.cohort.variables import Context
from gxeflow.genotypes.annotations import BUILT_IN, EVERY_VARIANT

if TYPE_CHECKING:
    from gxeflow.analyses.driver import Equations

COLUMNS = (
    *("trait", "exposure", "component", "annotation", "n_variants", "estimate", "se", "enrichment", "enrichment_se"),
    *("p_value", "neg_log_10_p_value", "note", "n_samples"),
)
FEWEST_BLOCKS = 8  # with fewer, the jackknife's test rejects too often
CLEARLY_POSITIVE = 3  # standard errors. Nearer to 0, a ratio to the total could be anything
DISAGREEING = 3  # standard errors
REDUNDANT, NEARLY_FOLLOWING = 1e-9, 0.05  # shares of an annotation that those before it leave unexplained
EMPTY, FOLLOWS = "has no variant that passes QC", "follows from the frequency bins and the annotations before it"
UNCALIBRATED = "no variance is found even in probes that are all genetic, as with few exposed, so there is no estimate"
IN_ONE_BLOCK = "lies in too few blocks: only one tells it from the other annotations"
IN_FEW_BLOCKS = f"lies in too few blocks for a test: in effect {{:.1f}}, where {FEWEST_BLOCKS} are needed"


def targets(traits: Floats, context: Context, options: Options) -> Targets:
    return Targets(robust.shares(traits, context, robust.nuisance_basis(context)))


def _fit(equations: "Equations", options: Options) -> BlockFit:
    from gxeflow.analyses.partition.fit import take_moments

    return take_moments(equations)


def _choose_annotations(counts: Floats) -> tuple[list[int], dict[int, str]]:
    """The annotations that get a τ, and why some get no test. `counts` [blocks, k, k] is of the variants in both.

    One gets a τ if it is independent of those before it, whichever block is left out.
    """
    total, sizes = counts.sum(0), counts.diagonal(axis1=1, axis2=2)
    left, modelled, reasons = np.concatenate([total[None], total - counts][: 1 + (len(counts) > 1)]), [], {}
    for index, size in enumerate(total.diagonal()):
        is_new, unexplained = left[:, index, index] > REDUNDANT * size, left[0, index, index]
        if is_new.all() and size:
            modelled.append(index)
            left = left - left[:, :, index, None] * (left[:, index] / left[:, index, index, None])[:, None]
        if not size:
            reasons[index] = EMPTY
        elif not is_new.all() and unexplained > NEARLY_FOLLOWING * size:
            reasons[index] = IN_ONE_BLOCK
        elif not is_new.all() and index >= len(BUILT_IN):
            reasons[index] = FOLLOWS
        elif (n_blocks := size**2 / np.square(sizes[:, index]).sum()) < FEWEST_BLOCKS - REDUNDANT:
            reasons[index] = IN_FEW_BLOCKS.format(math.floor(10 * n_blocks) / 10)
    return modelled, reasons


def _figures(moments: Mapping[str, Floats], modelled: list[int]) -> dict[str, tuple[Floats, Floats]]:
    """Each annotation's part, excess and enrichment with standard errors, all [components, annotations, traits]."""
    width = moments["overlap"].shape[1] // 2
    used, whole = np.r_[modelled, np.add(modelled, width)], np.repeat([0, width], width)
    t, null = (moments[name][:, used][:, :, used] for name in ("expected", "null"))
    q, noise = moments["scores"][:, :, used].transpose(0, 2, 1), moments["noise"][:, :, used]
    overlap, inverse = moments["overlap"].sum(0), np.linalg.inv(t.sum(0))
    shares, parts = (overlap.diagonal() / overlap.diagonal()[whole])[:, None], overlap[:, used]
    counted = np.ones(2)
    if "probe_scores" in moments:
        counted = (parts[[0, width]] @ inverse @ moments["probe_scores"][:, used].T).diagonal()
    counted = np.repeat(np.where(counted > 0, counted, np.nan), width)[:, None]
    tau = inverse @ q.sum(0)
    without = np.linalg.solve(t.sum(0) - t, q.sum(0) - q) if len(t) > 1 else np.full_like(q, np.nan)
    covariance, found = np.einsum("bij,bti,btj->tij", null, noise, noise, optimize=True), {}
    for name, mapped in {"part": parts / counted, "excess": (parts - shares * parts[whole]) / counted}.items():
        floor = np.einsum("ka,tab,kb->kt", mapped @ inverse, covariance, mapped @ inverse, optimize=True)
        # LD across the borders, which the blocks do not see, raises the variance as it raises the scores.
        variance = np.fmax(jackknife_variance(mapped @ without), floor) * counted.clip(1)
        found[name] = mapped @ tau, np.sqrt(variance.clip(0))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio, ratios = (own / own[..., whole, :] / shares for own in (parts @ tau, parts @ without))
        found["enrichment"] = ratio, np.sqrt(jackknife_variance(ratios) * counted.clip(1))
    return {name: (own.reshape(2, width, -1), se.reshape(2, width, -1)) for name, (own, se) in found.items()}


def rows(
    moments: Mapping[str, Floats], statistics: Mapping[str, Floats], options: Options
) -> list[list[dict[str, Any]]]:
    names, sizes = [*BUILT_IN, *options["annotations"]], moments["counts"].sum(0).diagonal()
    modelled, reasons = _choose_annotations(moments["counts"])
    figures, n_blocks = _figures(moments, modelled), len(moments["counts"])

    def row(trait: int, component: int, index: int) -> dict[str, Any]:
        (part, se), (excess, excess_se), ratio = (
            [one[component, index, trait] for one in own] for own in figures.values()
        )
        cells = {"component": COMPONENTS[component], "annotation": names[index], "n_variants": int(sizes[index])}
        if math.isnan(part):
            return cells | {"note": UNCALIBRATED, "warnings": [f"partition of {cells['component']}: {UNCALIBRATED}"]}
        if reasons.get(index) not in (EMPTY, IN_ONE_BLOCK):
            cells |= {"estimate": part, "se": se}
            total, total_se = (one[component, 0, trait] for one in figures["part"])
            if total > CLEARLY_POSITIVE * total_se:
                cells |= {"enrichment": ratio[0], "enrichment_se": ratio[1]}
        if names[index] == EVERY_VARIANT or (sizes[index] == sizes[0] and index < len(BUILT_IN)):
            return cells
        if reason := reasons.get(index):
            warnings = [f"the annotation {names[index]!r} {reason}"] if index >= len(BUILT_IN) else []
            return cells | {"note": reason, "warnings": warnings}
        return cells | p_value_cells(log_f_tail(float(excess / excess_se) ** 2, 1, n_blocks - 1))

    shown = [index for index, size in enumerate(sizes) if size or index >= len(BUILT_IN)]
    return [
        [row(trait, component, index) for component in range(len(COMPONENTS)) for index in shown]
        for trait in range(moments["scores"].shape[1])
    ]


def disagreement(total: Mapping[str, Any], of_robust: Mapping[str, Any]) -> list[str]:
    """A warning if one component's total over the annotations lies far from `robust`'s estimate of it."""
    if not abs(total["estimate"] - of_robust["estimate"]) > DISAGREEING * max(total["se"], of_robust["se"]):
        return []
    return [
        f"the annotations' total for {total['component']} is {total['estimate']:.3f}, and robust's estimate "
        f"{of_robust['estimate']:.3f}. The two weight the variants differently, so effects that depend on LD or "
        "frequency part them, as do a few large ones"
    ]


ANALYSIS = replace(
    robust.ANALYSIS,
    targets=targets,
    targets_per_trait=1,
    fit=_fit,
    estimates=None,
    table=OwnTable("partition", COLUMNS, rows),
    effort=lambda options: Effort(),
    caveats=lambda trait, options: robust.trait_caveats(trait),
    keeps_relatives=False,
    models_of="robust",
    is_annotated=True,
)
