"""The jobs that need no genotypes: each model's design, each batch's targets, and the scans' null models."""

from dataclasses import asdict

from gxeflow.analyses.scan import NullFit
from gxeflow.files.hdf5 import create_file, load_arrays, open_file, store_arrays, write_arrays
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import DESIGN_MODEL, DESIGN_TRAITS, SCAN_NULL
from gxeflow.pipeline.study_data import StoredData

NULLS_KIND = "nulls"


def design_model(plan: Plan, model: str) -> None:
    write_arrays(
        plan.path(DESIGN_MODEL(model)), StoredData(plan).design(plan.models[model]), asdict(plan.models[model])
    )


def design_traits(plan: Plan, batch: str) -> None:
    write_arrays(
        plan.path(DESIGN_TRAITS(batch)), StoredData(plan).targets(plan.batches[batch]), vars(plan.batches[batch])
    )


def scan_null(plan: Plan, scan_batch: str) -> None:
    with create_file(plan.path(SCAN_NULL(scan_batch)), NULLS_KIND) as file:
        for key, _, fit in StoredData(plan).null_fits(plan.scan_batches[scan_batch]):
            store_arrays(file.create_group(key), fit)


def read_null_fit(plan: Plan, key: str) -> NullFit:
    with open_file(plan.path(SCAN_NULL(plan.scans[key].scan_batch)), NULLS_KIND) as file:
        return load_arrays(file[key], NullFit)
