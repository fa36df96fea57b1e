"""From a recipe and a block of genotypes to a lazy design.

The solver sees columns that are nearly centred and of unit size, which lower precision needs. Each design
therefore comes with the way back from their coefficients to those of the model as the user stated it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from gxeflow.linalg import nested
from gxeflow.linalg.columns import Columns, DenseColumns, ScaledColumns, moments, rescaled, standardised
from gxeflow.linalg.design import Design
from gxeflow.linalg.gram import EXACT_WORK, Gram, build_gram
from gxeflow.linalg.ranks import rank_normalised, rank_normalised_product
from gxeflow.linalg.workspace import Workspace
from gxeflow.model.analysis import Recipe

Parts = dict[str, Tensor]


@dataclass(frozen=True)
class BlockModel:
    """`names` labels the design's terms, and `restate` takes their coefficients to the model's own."""

    design: Design
    names: tuple[str, ...]
    recipe: Recipe
    restate: Callable[[Parts], Parts] = dict
    intercept: bool = False
    r2_is_fitted_variance: bool = False
    exact_work: float = EXACT_WORK

    def gram(self) -> Gram:
        return build_gram(self.design, exact_work=self.exact_work)


def build_model(recipe: Recipe, genotypes: Columns, workspace: Workspace) -> BlockModel:
    """`genotypes` holds the recipe's samples, in its order, with missing calls imputed."""
    exposure = torch.from_numpy(recipe.exposure).to(genotypes.device)
    if recipe.design == "joint":
        return _joint(recipe, genotypes, exposure, workspace)
    if recipe.design == "nested":
        fixed, main = DenseColumns(torch.from_numpy(recipe.fixed.T.copy()).to(exposure.device)), standardised(genotypes)
        design = Design([fixed, main, ScaledColumns(main, exposure)], workspace)
        return BlockModel(design, ("fixed", "G", "GxE"), recipe, exact_work=nested.EXACT_WORK)
    term, name = standardised(genotypes), "G" if recipe.design == "standardised" else "GxE"
    if recipe.design == "standardised_product":
        term = standardised(ScaledColumns(term, exposure))
    elif recipe.design == "ranked_product":
        term = rank_normalised_product(term, exposure, workspace.device, workspace.layout.spare_bytes)
    return BlockModel(Design([term], workspace), (name,), recipe, r2_is_fitted_variance=True)


def _joint(recipe: Recipe, genotypes: Columns, exposure: Tensor, workspace: Workspace) -> BlockModel:
    """[fixed, G, G∘E]. The fixed columns lead, so that a redundancy always drops a variant's column."""
    options, n = recipe.options, genotypes.n_samples
    intercept, environment = options["intercept"], options["environment"]
    if "G" in options["normalize"]:
        genotypes = rank_normalised(genotypes, workspace.device)
    mean, squares = moments(genotypes)

    def centring(removable: bool) -> tuple[Tensor, Tensor]:
        centre = mean * removable
        scale = (squares / n + (mean - centre) ** 2).sqrt()
        return centre, scale.where(scale > 0, torch.inf)

    terms: dict[str, Columns] = {}
    basis, triangle = torch.linalg.qr(torch.from_numpy(recipe.fixed) / math.sqrt(n))
    if recipe.fixed_names:
        terms["fixed"] = DenseColumns((basis.T * math.sqrt(n)).contiguous().to(genotypes.device))
    g_centre, g_scale = centring(intercept)
    g_scale = g_scale.where(squares > 0, torch.inf)
    terms["G"] = rescaled(genotypes, g_centre, g_scale)

    # The product is (G − i_centre)(E − e_centre) / i_scale. A centre is removed only if the model can absorb it.
    i_centre, i_scale, e_centre = torch.zeros_like(mean), torch.ones_like(mean), 0.0
    if options["interaction"] and "GxE" in options["normalize"]:
        terms["GxE"] = rank_normalised_product(genotypes, exposure, workspace.device, workspace.layout.spare_bytes)
    elif options["interaction"]:
        i_centre, i_scale = centring(environment)
        e_centre = float(exposure.mean()) * intercept
        e_scale = float((exposure - e_centre).square().mean().sqrt())
        terms["GxE"] = ScaledColumns(rescaled(genotypes, i_centre, i_scale), (exposure - e_centre) / e_scale)
        i_scale = i_scale * e_scale

    def restate(parts: Parts) -> Parts:
        main = parts["G"] / g_scale.cpu()[:, None]
        product = parts.get("GxE", torch.zeros_like(main)) / i_scale.cpu()[:, None]
        restated = {"G": main - e_centre * product, "GxE": product}
        if "fixed" in parts:
            fixed = restated["fixed"] = torch.linalg.solve_triangular(triangle, parts["fixed"], upper=True)
            if intercept:
                fixed[0] += e_centre * (i_centre.cpu() @ product) - g_centre.cpu() @ main
            if environment:
                fixed[int(intercept)] -= i_centre.cpu() @ product
        return {name: restated[name] for name in parts}

    return BlockModel(Design(list(terms.values()), workspace), tuple(terms), recipe, restate, intercept)
