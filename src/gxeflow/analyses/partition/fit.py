"""One block's moments for `partition`. An axis of length 2k has the k annotations of G, and then those of G×E."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from gxeflow.analyses.driver import Equations
from gxeflow.analyses.moments import Moments
from gxeflow.analyses.regression import BlockFit, E
from gxeflow.linalg.columns import ScaledColumns


def take_moments(equations: Equations) -> BlockFit:
    """Compute one block's moments, and do so again in float32 if half precision overflows.

    The square of a rare allele times an outlying exposure can make it do so.
    """
    n_covariates = equations.design.exposure_columns[E]
    fit = _moments(equations, block := Moments(equations, n_covariates, rough=True))
    if block.dtype == torch.float16 and not all(np.isfinite(values).all() for values in fit.moments.values()):
        return _moments(equations, Moments(equations, n_covariates))
    return fit


def _moments(equations: Equations, block: Moments) -> BlockFit:
    """Compute one block's q and T, in the precision of `block`.

    The probes' scores are the means over those that are all G, and over those that are all G×E. The scores' squares and
    the terms that pair a sample with itself nearly cancel. So both take the same rounded traits, exposure and weights.
    """
    x, dtype, n_samples, n_traits = block.x, block.dtype, block.x.n_samples, equations.targets.shape[1]
    assert equations.variants.marks is not None

    def for_both_terms(by_variant: Tensor) -> Tensor:
        return pad(torch.block_diag(by_variant, by_variant), (0, 0, block.fixed.stop, 0))

    own = torch.from_numpy(equations.variants.marks).to(block.device, torch.float64)
    marks, weighted, width = for_both_terms(own), for_both_terms(own * block.weights[:, None]), own.shape[1]
    of_variants = (torch.cat([own, own * block.weights[:, None]], 1) * block.scale[block.variants, None]).to(dtype)
    of_variants = pad(of_variants.T, (0, -len(own) % 8)).contiguous()[:, : len(own)]  # aligned for a card
    exact = equations.constants.exposures[E]
    block.x = x = replace(x, terms=[*x.terms[:2], ScaledColumns(x.terms[1], exact.to(dtype))])
    squares, rough_squares = (one.to(block.device).double().square() for one in (exact, exact.to(dtype)))
    probes = equations.targets.T[:0] if equations.probes is None else equations.probes[: len(equations.probes) * 2 // 3]

    scores, noise = (marks.new_zeros((n_traits + len(probes), size)) for size in (x.n_columns, 2 * width))
    alone, alone_weighted = marks.new_zeros((2, 2 * width, 2 * width))
    totals, product_variances = marks.new_zeros(2 * width), marks.new_zeros(len(own))
    # What is still to be taken out of the variants, and out of their products.
    still_in = slice(block.n_covariates, block.fixed.stop), block.fixed
    for samples, tile, free in block.tiles():
        traits = torch.cat([part[:, samples].to(block.device, dtype) for part in (equations.targets.T, probes)])
        x.add_products(scores, traits, tile)
        adjusted = tile[block.variants].square()
        product_variances += x.multiply(squares[None, samples].to(dtype), adjusted.T)[0]
        with_itself = x.multiply(of_variants[width:], adjusted) / free
        with_itself = torch.cat([with_itself, with_itself * rough_squares[samples].to(block.wide)])
        noise += traits.to(block.wide).square_() @ with_itself.T
        by_term = [
            x.multiply(of_variants, block.take_out(tile, term, fixed).square_())
            for term, fixed in zip(x.term_spans[1:], still_in, strict=True)
        ]
        plain, heavy = (torch.cat([one[half] for one in by_term]) for half in (slice(width), slice(width, None)))
        alone += with_itself @ plain.T
        alone_weighted += heavy @ heavy.T
        totals += heavy.sum(1)

    expected, null = (n_samples**2 * weighted.T @ block.squared(torch.cat([marks, weighted], 1))).split(2 * width, 1)
    q = (scores.square_() @ for_both_terms(of_variants[width:].T.double()) - noise) / n_samples
    # An exposure with few values is rounded the same way in most samples.
    q[:, width:] *= squares.sum() / rough_squares.sum()
    product_variances *= squares.sum() / squares.to(dtype).double().sum()
    variances = n_samples * block.variances, product_variances * block.scale[block.variants]
    moments = {
        "expected": expected - alone,
        "null": 2 * (null - alone_weighted),
        "overlap": torch.block_diag(*(own.T @ (one[:, None] * own) for one in variances)),
        "counts": own.T @ own,
    }
    by_trait = {"scores": q[:n_traits], "noise": noise[:n_traits] / n_samples / totals.clamp_min(1e-300)}
    of_probes = {"probe_scores": q[n_traits:].view(2, -1, 2 * width).mean(1)} if len(probes) else {}
    return BlockFit.of_moments(n_samples, moments, by_trait, of_probes)
