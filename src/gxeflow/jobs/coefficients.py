"""Every block's coefficients, as the result `coefficients.h5`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from gxeflow.analyses.regression import BlockFit, Design
from gxeflow.arrays import Integers
from gxeflow.files.hdf5 import create_file, read_arrays, write_values
from gxeflow.genotypes.blocks import LABELS
from gxeflow.pipeline.plan import Batch
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.summed_fits import fitted_blocks
from gxeflow.pipeline.tasks import Blocks, GenomeFit
from gxeflow.wording import EVERYONE

KIND = "coefficients"


def write_coefficients(
    path: Path, schedule: Schedule, scope: Scope, finished: Iterable[tuple[Batch, Sequence[GenomeFit]]]
) -> None:
    """Write those of the `finished` batches' fits, unless a block has refused the batch."""
    with create_file(path, KIND, {"config": schedule.plan.config}) as file:
        _write_variants(file, schedule, scope)
        for batch, fits in finished:
            by_model = {fit: list[BlockFit]() for fit in fits}
            for block in fitted_blocks(scope.pieces, fits):
                for fit, own in by_model.items():
                    own.append(replace(block.fits[fit.fitting.model.name], sums={}, probe_sums={}))
            if not any(one.refusal for own in by_model.values() for one in own):
                _write_batch(file, scope, batch, by_model)


def _write_variants(file: h5py.File, schedule: Schedule, scope: Scope) -> None:
    labels = list(scope.each_labels(schedule.blocks.labels))
    for name in LABELS:
        if all(name in found for found in labels):
            values = np.concatenate([found[name] for found in labels] or [np.empty(0, dtype=np.int64)])
            write_values(file, f"variants/{name}", values if name == "position" else values.astype(object))
    coarsest = min(map(schedule.parts, schedule.plan.models), key=lambda own: len(own.parts), default=schedule.blocks)
    file["variants/block"] = _block_numbers(coarsest)


def _block_numbers(blocks: Blocks) -> Integers:
    return np.repeat(np.arange(1, len(blocks.parts) + 1), [part.block.n_variants for part in blocks.parts])


def _write_batch(file: h5py.File, scope: Scope, batch: Batch, fits: Mapping[GenomeFit, Sequence[BlockFit]]) -> None:
    """What the traits have in common is stored once, and linked into each one's group."""
    groups = [_group_of(file, batch, trait) for trait in batch.traits]
    for whole, blocks in fits.items():
        shared, numbers = dict[str, h5py.Dataset](), _block_numbers(whole.blocks)
        if "block" not in groups[0] and not np.array_equal(numbers, file["variants/block"]):
            shared["block"] = file.create_dataset(None, data=numbers, compression="gzip")
        for term in blocks[0].coefficients:
            if term == "fixed":
                names = list(read_arrays(scope.path(whole.fitting.model.design), Design).fixed_names)
                shared["fixed_names"] = file.create_dataset(None, data=names, dtype=h5py.string_dtype())
            else:
                kept = np.concatenate([fit.kept[term] for fit in blocks])
                shared[f"{term}_kept"] = file.create_dataset(None, data=kept)
            for index, group in enumerate(groups):
                values = [fit.coefficients[term][:, index] for fit in blocks]
                group[term] = np.stack(values) if term == "fixed" else np.concatenate(values)
        for group in groups:
            group.update(shared)


def _group_of(file: h5py.File, batch: Batch, trait: str) -> h5py.Group:
    group = file.require_group(f"{batch.analysis}/{_group_name(trait)}/{_group_name(batch.exposure)}")
    group.attrs.update(trait=trait, exposure=batch.exposure)
    return group if batch.cluster == EVERYONE else group.require_group(f"cluster {batch.cluster}")


def _group_name(name: str) -> str:
    """Escape a name for HDF5, which gives a meaning to a slash, and to a lone dot."""
    return "%2E" if name == "." else name.replace("%", "%25").replace("/", "%2F")
