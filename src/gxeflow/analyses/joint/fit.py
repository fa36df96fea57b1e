"""One block's moments for `joint`."""

import torch

from gxeflow.analyses.driver import Equations
from gxeflow.analyses.moments import Moments
from gxeflow.analyses.regression import BlockFit
from gxeflow.arrays import spans

COLUMNS_AT_ONCE = 1024


def take_moments(equations: Equations) -> BlockFit:
    """Compute one block's M, and what M would be for a unit of variance in each variant.

    LD counts an interaction as often as a main effect, so the probes that are all G serve, with no exposure.
    """
    block = Moments(equations, equations.design.fixed.shape[1])
    dtype, n_samples, n_traits = block.dtype, block.x.n_samples, equations.targets.shape[1]
    z = torch.stack([own.to(block.device, dtype) for own in equations.constants.exposures.values()])
    probes = equations.targets.T[:0] if equations.probes is None else equations.probes[: len(equations.probes) // 3]
    scale, width = block.scale[block.variants], len(z)
    weights = torch.stack([scale, scale * block.weights])

    scores, probe_scores = scale.new_zeros((n_traits, width, len(scale))), scale.new_zeros((len(probes), len(scale)))
    noise, with_itself = scale.new_zeros((2, n_traits, width * width))
    alone, probe_noise = scale.new_zeros(2), scale.new_zeros(())
    for samples, tile, free in block.tiles():
        traits, own_probes = (part[:, samples].to(block.device, dtype) for part in (equations.targets.T, probes))
        own, adjusted = z[:, samples], tile[block.variants]
        for run in spans(n_traits, max(1, COLUMNS_AT_ONCE // width)):
            scores[run] += ((traits[run, None] * own).flatten(0, 1) @ adjusted.T).view(-1, width, len(scale))
        probe_scores += own_probes @ adjusted.T
        sums = weights.to(dtype) @ adjusted.square_()
        alone += sums @ sums[1]
        probe_noise += (own_probes.square() @ (sums[1] / free)).sum()
        squares, products = traits.square(), (own[:, None] * own).flatten(0, 1).T
        noise += squares @ products
        with_itself += (squares * (sums[1] / free)) @ products

    both = torch.nn.functional.pad(torch.stack([torch.ones_like(scale), block.weights], 1), (0, 0, block.fixed.stop, 0))
    expected, null = n_samples**2 * both[:, 1] @ block.squared(both) - alone
    m = (scores * weights[1]) @ scores.mT - with_itself.view(-1, width, width)
    units = torch.stack([expected, 2 * null / n_samples**2, n_samples * block.variances.sum()])
    by_trait = {"scores": m / n_samples, "noise": noise.view(-1, width, width) / n_samples}
    score = ((probe_scores.square() @ weights[1]).sum() - probe_noise) / n_samples
    of_probes = {"probe_score": (score / len(probes))[None]} if len(probes) else {}
    return BlockFit.of_moments(n_samples, {"units": units}, by_trait, of_probes)
