"""What the `ab` and `solve` jobs load for one model, whichever block they work on."""

import numpy as np
import torch
from torch import Tensor

from gxeflow.io.array_records import read_arrays
from gxeflow.linalg.workspace import Workspace
from gxeflow.model.analysis import Recipe, Targets
from gxeflow.model.designs import BlockModel, build_model
from gxeflow.planning.plan import Plan
from gxeflow.planning.study_data import StudyData
from gxeflow.stages.block_reader import BlockReader


class ModelInputs:
    def __init__(self, plan: Plan, model: str) -> None:
        self._plan, self._sample_set = plan, plan.models[model].sample_set
        self.options = plan.options(plan.models[model].analysis)
        self.recipe = read_arrays(plan.paths.recipe(model), Recipe)

    def traits(self, batches: list[str], device: torch.device) -> Tensor:
        """[samples, traits] in the design's order."""
        parts = [read_arrays(self._plan.paths.targets(batch), Targets).values for batch in batches]
        return torch.from_numpy(np.hstack(parts)).to(device)[torch.from_numpy(self.recipe.order).to(device)]

    def build(self, reader: BlockReader, workspace: Workspace) -> BlockModel:
        data = StudyData(self._plan)
        rows = {store: data.rows(store, self._sample_set)[self.recipe.order] for store in reader.block.stores}
        return build_model(self.recipe, reader.columns(rows, workspace.data_device), workspace)
