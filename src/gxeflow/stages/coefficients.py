"""Gathering every block's coefficients into one HDF5 file, by variant and trait."""

from collections.abc import Mapping, Sequence

import h5py
import numpy as np

from gxeflow.io.array_records import read_arrays
from gxeflow.model.analysis import BlockFit, Recipe
from gxeflow.planning.plan import Batch
from gxeflow.planning.schedule import Schedule
from gxeflow.report.names import EVERYONE
from gxeflow.stages.block_file import LABELS, read_labels

KIND = "coefficients"


def write_variants(file: h5py.File, schedule: Schedule) -> None:
    labels = [read_labels(schedule.plan, block) for block in schedule.blocks]
    for name in LABELS:
        if all(name in found for found in labels):
            values = np.concatenate([found[name] for found in labels])
            file.create_dataset(
                f"variants/{name}", data=values, dtype=h5py.string_dtype() if values.dtype == object else None
            )
    sizes = [block.n_variants for block in schedule.blocks.values()]
    file["variants/block"] = np.repeat(np.arange(1, len(sizes) + 1), sizes)


def write_coefficients(
    file: h5py.File, schedule: Schedule, batch: Batch, fits: Mapping[str, Sequence[BlockFit]]
) -> None:
    """`fits` has every block of each of the batch's models, under the model's key."""
    for model, blocks in fits.items():
        fixed_names = list(read_arrays(schedule.plan.paths.recipe(model), Recipe).fixed_names)
        for index, trait in enumerate(batch.traits):
            group = file.require_group(f"{batch.analysis}/{_group_name(trait)}/{_group_name(batch.exposure)}")
            group.attrs.update(trait=trait, exposure=batch.exposure)
            if batch.group != EVERYONE:
                group = group.require_group(f"cluster {batch.group}")
            for term in blocks[0].coefficients:
                values = [fit.coefficients[term][:, index] for fit in blocks]
                if term == "fixed":
                    group[term] = np.stack(values)
                    group.create_dataset("fixed_names", data=fixed_names, dtype=h5py.string_dtype())
                else:
                    group[term] = np.concatenate(values)
                    group[f"{term}_kept"] = np.concatenate([fit.kept[term] for fit in blocks])


def _group_name(name: str) -> str:
    """HDF5 gives a meaning to a slash, and to a lone dot."""
    return "%2E" if name == "." else name.replace("%", "%25").replace("/", "%2F")
