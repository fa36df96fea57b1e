"""One block's moments for `partition`. An axis of length 2k has the k annotations of G, and then those of G×E."""

import torch

from gxeflow.analyses.driver import Equations
from gxeflow.analyses.moments import Moments
from gxeflow.analyses.regression import BlockFit, E


def take_moments(equations: Equations) -> BlockFit:
    """The probes' scores are the means over those that are all G, and over those that are all G×E."""
    block = Moments(equations, equations.design.exposure_columns[E])
    x, dtype, n_samples, n_traits = block.x, block.dtype, block.x.n_samples, equations.targets.shape[1]
    assert equations.variants.marks is not None
    own = torch.from_numpy(equations.variants.marks).to(block.device, torch.float64)
    marks, weighted = (
        torch.nn.functional.pad(torch.block_diag(one, one), (0, 0, block.fixed.stop, 0))
        for one in (own, own * block.weights[:, None])
    )
    width, scale = own.shape[1], block.scale[:, None]
    of_variants = (torch.cat([own, own * block.weights[:, None]], 1) * scale[block.variants]).T.to(dtype)
    exposure = equations.constants.exposures[E].to(block.device, dtype)
    probes = equations.targets.T[:0] if equations.probes is None else equations.probes[: len(equations.probes) * 2 // 3]

    scores, noise = (marks.new_zeros((n_traits + len(probes), size)) for size in (x.n_columns, 2 * width))
    alone, alone_weighted = marks.new_zeros((2, 2 * width, 2 * width))
    totals, product_variances = marks.new_zeros(2 * width), marks.new_zeros(len(own))
    # What is still to be taken out of the variants, and out of their products.
    still_in = slice(block.n_covariates, block.fixed.stop), block.fixed
    for samples, tile, free in block.tiles():
        traits = torch.cat([part[:, samples].to(block.device, dtype) for part in (equations.targets.T, probes)])
        scores += traits @ tile.T
        squares, adjusted = exposure[samples].square(), tile[block.variants].square()
        product_variances += adjusted @ squares
        with_itself = of_variants[width:] @ adjusted / free
        with_itself = torch.cat([with_itself, with_itself * squares])
        noise += traits.square_() @ with_itself.T
        by_term = [
            of_variants @ block.take_out(tile, term, fixed).square_()
            for term, fixed in zip(x.term_spans[1:], still_in, strict=True)
        ]
        plain, heavy = (torch.cat([one[half] for one in by_term]) for half in (slice(width), slice(width, None)))
        alone += with_itself @ plain.T
        alone_weighted += heavy @ heavy.T
        totals += heavy.sum(1)

    expected, null = (n_samples**2 * weighted.T @ block.squared(torch.cat([marks, weighted], 1))).split(2 * width, 1)
    q = (scores.square_() @ (weighted * scale) - noise) / n_samples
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
