"""Fitting one model to one block, for many traits at once."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gxeflow.linalg.gram import Gram
from gxeflow.linalg.least_squares import ITERATION_LIMIT, least_squares
from gxeflow.model.analysis import BlockFit
from gxeflow.model.designs import BlockModel
from gxeflow.model.leave_one_out import fit_leaving_one_out


def right_hand_sides(model: BlockModel, traits: Tensor) -> Tensor:
    """b = X′y / n for traits [samples, k] in the design's order, followed by the means of X's columns."""
    centred = traits - traits.mean(0) * model.intercept
    return model.design.project(torch.cat([centred, torch.ones_like(traits[:, :1])], dim=1))


def fit_block(
    model: BlockModel,
    gram: Gram,
    b: Tensor,
    traits: Tensor,
    *,
    options: Mapping[str, Any] | None = None,
    limit: int = ITERATION_LIMIT,
) -> BlockFit:
    """`b` is what `right_hand_sides` gives for these traits, and `options` the analysis's section of the config."""
    if model.recipe.design == "nested":
        return fit_leaving_one_out(model.design, model.recipe, gram, b[:, :-1], traits, options or {}, limit)
    design, n = model.design, model.design.n_samples
    offsets = traits.mean(0) * model.intercept
    centred = traits - offsets
    solution = least_squares(design, gram, b[:, :-1], centred, limit=limit)
    coefficients, kept = solution.coefficients.cpu(), solution.kept.cpu()
    total = centred.square().mean(0).cpu()
    explained = total - solution.mean_square_error.cpu()
    if model.r2_is_fitted_variance:
        r2 = (explained - (b[:, -1].cpu() @ coefficients) ** 2) * n / (n - 1)
    else:
        r2 = explained / total
    terms = dict(zip(model.names, design.term_spans, strict=True))
    parts = model.restate({name: coefficients[span] for name, span in terms.items()})
    if model.intercept:
        parts["fixed"][0] += offsets.cpu()
    return BlockFit(
        n_samples=n,
        columns=design.n_columns - model.intercept,
        rank=int(kept.sum()) - model.intercept,
        intercept=model.intercept,
        r2=r2.clamp_min(0).numpy(),
        iterations=solution.iterations.cpu().numpy(),
        residual=solution.relative_residual.cpu().numpy(),
        coefficients={name: part.numpy() for name, part in parts.items()},
        kept={name: kept[span].numpy() for name, span in terms.items()},
    )
