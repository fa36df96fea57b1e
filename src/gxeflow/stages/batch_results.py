"""From one batch's stored fits to its rows of the tables and its coefficients."""

from collections.abc import Iterator, Mapping

import h5py

from gxeflow.io.array_records import read_arrays, read_provenance
from gxeflow.model.analysis import BlockFit, Targets
from gxeflow.planning.schedule import Schedule
from gxeflow.stages.coefficients import write_coefficients
from gxeflow.stages.failures import cause_among
from gxeflow.stages.table_rows import FittedBlock, Tables, add_fits, refuse, traits_of


def add_batch(schedule: Schedule, key: str, failures: Mapping[str, str], tables: Tables, file: h5py.File) -> None:
    plan, batch = schedule.plan, schedule.plan.batches[key]
    if key in schedule.too_wide:
        refuse(batch, schedule.too_wide[key], tables)
        return
    wanted = [plan.paths.fit(model, block, key) for block in schedule.blocks for model in batch.models]
    done = sum(path.exists() for path in wanted)
    figures = read_arrays(plan.paths.targets(key), Targets).figures if done == len(wanted) else None
    if (totals := add_fits(batch, _stored_fits(schedule, key), figures, tables)) is None:
        return
    if figures is None:
        reason = cause_among(failures, {key, *batch.models}) or f"only {done} of its {len(wanted)} regressions finished"
        tables["missing"] += [which | {"reason": reason} for which in traits_of(batch)]
    else:
        fits = {model: totals.fits[plan.models[model].name] for model in batch.models}
        write_coefficients(file, schedule, batch, fits)


def _stored_fits(schedule: Schedule, key: str) -> Iterator[FittedBlock]:
    plan = schedule.plan
    for block_key, block in schedule.blocks.items():
        paths = {plan.models[model].name: plan.paths.fit(model, block_key, key) for model in plan.batches[key].models}
        paths = {name: path for name, path in paths.items() if path.exists()}
        yield FittedBlock(
            block,
            block.chromosome or str(plan.sources[block.stores[0]].path),  # a file that names none counts as one
            {name: read_arrays(path, BlockFit) for name, path in paths.items()},
            {name: read_provenance(path, BlockFit) for name, path in paths.items()},
        )
