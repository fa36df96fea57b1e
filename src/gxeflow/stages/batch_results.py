"""From one batch's fits to its rows of the tables and its coefficients."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

import h5py

from gxeflow.io.array_records import read_arrays, read_provenance
from gxeflow.model.analysis import BlockFit, Targets, Totals
from gxeflow.model.arrays import Floats
from gxeflow.model.registry import BLOCK_ANALYSES
from gxeflow.planning.plan import EVERYONE, Batch, Block, Plan
from gxeflow.planning.schedule import Schedule
from gxeflow.report.rows import block_row, variance_row
from gxeflow.report.tsv import Row
from gxeflow.stages.coefficients import write_coefficients
from gxeflow.stages.failures import cause_among

Tables = dict[str, list[Row]]


def add_batch(schedule: Schedule, key: str, failures: Mapping[str, str], tables: Tables, file: h5py.File) -> None:
    plan, batch = schedule.plan, schedule.plan.batches[key]
    if key in schedule.too_wide:
        _refuse(batch, schedule.too_wide[key], tables)
        return
    wanted = [plan.paths.fit(model, block, key) for block in schedule.blocks for model in batch.models]
    done = sum(path.exists() for path in wanted)
    figures = read_arrays(plan.paths.targets(key), Targets).figures if done == len(wanted) else None
    genome, by_chromosome, refusal = Totals(), list[Row](), None
    numbered = enumerate(schedule.blocks.items(), 1)
    for chromosome, blocks in groupby(numbered, key=lambda item: _chromosome_label(plan, item[1][1])):
        totals, n_variants = Totals(), 0
        for number, (block_key, block) in blocks:
            n_variants += block.n_variants
            for name, fit in _read_fits(plan, key, block_key, block, number, tables):
                totals.add(name, fit)
                genome.add(name, fit)
                refusal = refusal or fit.refusal
        if figures is not None and not refusal:
            rows = list(_variance_rows(batch, totals, figures, n_variants))
            by_chromosome += [row | {"chromosome": chromosome} for row in rows if row["component"] != "E"]
    if refusal:
        _refuse(batch, refusal, tables)
    elif figures is None:
        reason = cause_among(failures, {key, *batch.models}) or f"only {done} of its {len(wanted)} regressions finished"
        tables["missing"] += [which | {"reason": reason} for which in _traits_of(batch)]
    else:
        write_coefficients(
            file, schedule, batch, {model: genome.fits[plan.models[model].name] for model in batch.models}
        )
        rows = list(_variance_rows(batch, genome, figures, sum(block.n_variants for block in schedule.blocks.values())))
        tables["variance"] += rows
        tables["variance_by_chromosome"] += by_chromosome
        tables["notes"] += [row | {"note": warning, "level": "warning"} for row in rows for warning in row["warnings"]]


def _traits_of(batch: Batch) -> list[dict[str, Any]]:
    shared = {"analysis": batch.analysis, "exposure": batch.exposure, "group": batch.group}
    return [shared | {"trait": trait} for trait in batch.traits]


def _chromosome_label(plan: Plan, block: Block) -> str:
    """A file that names no chromosome counts as one."""
    return block.chromosome or str(plan.sources[block.stores[0]].path)


def _refuse(batch: Batch, reason: str, tables: Tables) -> None:
    """The user did not choose a cluster's size, so one that is too small is no failure."""
    if batch.group == EVERYONE:
        tables["missing"] += [which | {"reason": reason} for which in _traits_of(batch)]
    else:
        note = f"cluster {batch.group} is not analysed on its own: {reason}"
        tables["notes"] += [which | {"note": note} for which in _traits_of(batch)]


def _read_fits(
    plan: Plan, key: str, block_key: str, block: Block, number: int, tables: Tables
) -> Iterator[tuple[str, BlockFit]]:
    """The finished fits of one block, under their models' names. Each gets its rows in `blocks`."""
    batch = plan.batches[key]
    for model in batch.models:
        if (path := plan.paths.fit(model, block_key, key)).exists():
            fit, provenance, name = (
                read_arrays(path, BlockFit),
                read_provenance(path, BlockFit),
                plan.models[model].name,
            )
            place = {"block": number, "chromosome": block.chromosome, "n_variants": block.n_variants, "model": name}
            place |= {"gpus": provenance["gpus"], "gpus_emulated": provenance["emulated"]}
            tables["blocks"] += [which | place | block_row(fit, index) for index, which in enumerate(_traits_of(batch))]
            yield name, fit


def _variance_rows(
    batch: Batch, totals: Totals, figures: Mapping[str, Floats], n_variants: int
) -> Iterator[dict[str, Any]]:
    estimates = BLOCK_ANALYSES[batch.analysis].estimates(totals, figures)
    for which, n_samples, found in zip(_traits_of(batch), batch.n_observed, estimates, strict=True):
        yield from (which | {"n_samples": n_samples, "n_variants": n_variants} | variance_row(one) for one in found)
