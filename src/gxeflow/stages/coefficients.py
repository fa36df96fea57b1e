"""Gathering every block's coefficients into one HDF5 file, by variant and trait."""

from collections.abc import Mapping, Sequence

import h5py
import numpy as np

from gxeflow.io.store import Store
from gxeflow.model.analysis import BlockFit, Recipe
from gxeflow.planning.plan import Batch
from gxeflow.planning.schedule import Schedule
from gxeflow.stages.array_records import read_arrays
from gxeflow.stages.blocks import read_pieces

KIND = "coefficients"


def write_variants(file: h5py.File, schedule: Schedule) -> None:
    plan, variants = schedule.plan, {}
    for key in plan.sources:
        with Store(plan.paths.store(key)) as store:
            variants[key] = store.variants
    pieces = [piece for key, block in schedule.blocks.items() for piece in read_pieces(plan, key, block).items()]
    for name in ("ids", "chromosome", "position", "counted_allele", "other_allele"):
        if all(getattr(found, name) is not None for found in variants.values()):
            values = np.concatenate([getattr(variants[store], name)[chosen] for store, chosen in pieces])
            text = values.dtype.kind in "UO"
            dataset = "variants/id" if name == "ids" else f"variants/{name}"
            file.create_dataset(
                dataset,
                data=values.astype(object) if text else values,
                dtype=h5py.string_dtype() if text else None,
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
