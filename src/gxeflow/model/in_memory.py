"""A whole analysis by blocks on arrays, through the same steps as the workflow's rules."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch

from gxeflow.linalg.memory import Problem
from gxeflow.linalg.workspace import Workspace
from gxeflow.model.analysis import Analysis, BlockFit, Context, ModelShape, Recipe, Targets
from gxeflow.model.arrays import Floats
from gxeflow.model.designs import build_model
from gxeflow.model.fitting import fit_block, right_hand_sides
from gxeflow.model.genotypes import columns_of


def fit_blocks(
    analysis: Analysis,
    blocks: Iterable[Floats],
    targets: Targets,
    context: Context,
    options: Mapping[str, Any],
    workspace_for: Callable[[Problem], Workspace],
) -> Iterator[dict[str, BlockFit]]:
    """For each block [samples, variants], the fit of each of the analysis's models."""
    shapes = analysis.shapes(context, options)
    recipes = [analysis.recipe(shape.name, context, options) for shape in shapes]

    def fit(block: Floats, shape: ModelShape, recipe: Recipe) -> BlockFit:
        """A function, so that one model has left the card before the next is built."""
        n_columns = shape.fixed_columns + shape.columns_per_variant * block.shape[1]
        workspace = workspace_for(Problem(len(block), n_columns, targets.values.shape[1], 16 * block.size))
        model = build_model(recipe, columns_of(block[recipe.order], workspace.data_device), workspace)
        values = torch.from_numpy(targets.values[recipe.order]).to(workspace.device)
        return fit_block(model, model.gram(), right_hand_sides(model, values), values, options=options)

    for block in blocks:
        yield {shape.name: fit(block, shape, recipe) for shape, recipe in zip(shapes, recipes, strict=True)}
