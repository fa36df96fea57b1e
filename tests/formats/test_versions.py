"""What each format version stored still opens, and what a later one stored is refused."""

import gzip
import json
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import h5py
import pandas as pd
import pytest
from studies import Study

from gxeflow.cli import main
from gxeflow.errors import InputError
from gxeflow.files.records import FORMAT_VERSION, read_record
from gxeflow.pipeline.batches import add_analyses
from gxeflow.pipeline.paths import TABLES
from gxeflow.pipeline.plan import Plan
from gxeflow.pipeline.rules import (
    AB_MATRIX,
    CONVERT,
    PROBES,
    REPORT,
    SCAN_LABELS,
    SCAN_TABLE,
    SOLVE,
    SUMMARIZE,
    all_jobs,
)
from gxeflow.pipeline.schedule import Schedule
from gxeflow.pipeline.study_data import StoredData

WRITES_RESULTS = (SCAN_LABELS, SCAN_TABLE, SUMMARIZE, REPORT)  # these run again where the results have gained a column


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def kept(request, tmp_path, monkeypatch):
    """The plan of a study that was finished in one version, in the working directory."""
    with tarfile.open(Path(__file__).with_name(f"version{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return next(plan for path in Path().glob("results/work/plan/*.json") if (plan := read_record(path, Plan)).parent)


def forget_sums(plan):
    """The fused route's, which would stand in for the staged fits that are kept beside them."""
    shutil.rmtree(plan.paths.summed_fits, ignore_errors=True)


def results_of(plan):
    tables = {name: pd.read_csv(plan.paths.table(name), sep="\t") for name in TABLES if plan.paths.table(name).exists()}
    tables["blocks"] = tables["blocks"].drop(columns=["iterations", "residual"])
    tables["notes"]["note"] = tables["notes"].note.str.partition(", as some variants")[0]  # more causes are known
    leads = tables["lead_variants"]  # version 1 gave a joint test the interaction's effect
    leads.loc[leads.test == "joint", ["beta", "standard_error"]] = None
    return tables | {path.name: pd.read_csv(gzip.open(path), sep="\t") for path in plan.paths.scans.glob("*.tsv.gz")}


def test_every_job_goes_on_from_the_files_of_each_version(kept):
    expected, ending = results_of(kept), [job for job in all_jobs(Schedule(kept)) if job.rule in WRITES_RESULTS]
    assert len(expected["variance"]) == 7 and len(expected["trait1.exposure.tsv.gz"]) == 9

    def run_and_compare(jobs):
        for job in jobs:
            job.run(kept)
        found = results_of(kept)
        for name, table in expected.items():
            pd.testing.assert_frame_equal(found[name][list(table)], table, rtol=2e-6, obj=name)

    run_and_compare(ending)
    forget_sums(kept)
    # Backwards, each job meets only the kept files. At the end, what they made of those reaches the tables.
    earlier = [job for job in all_jobs(Schedule(kept)) if job.rule not in (CONVERT, PROBES, *WRITES_RESULTS)]
    run_and_compare([*reversed(earlier), *ending])
    assert "trait1 × exposure" in kept.paths.report.read_text()


def test_a_study_of_each_version_is_planned_alike_and_so_reused(kept):
    """A plan made today names the kept files. Only the keys of the genotype files' dates cannot be kept."""
    forget_sums(kept)
    data = StoredData(kept)
    fresh = replace(kept, models={}, batches={}, scans={}, pairs=[], choices=[])
    add_analyses(fresh, data.population(), {})
    assert (fresh.models, fresh.batches, fresh.scans) == (kept.models, kept.batches, kept.scans)
    jobs = [job for job in all_jobs(Schedule(fresh)) if job.rule not in WRITES_RESULTS]
    assert len(jobs) > 30 and all(path.exists() for job in jobs for path in fresh.outputs(job))


def stamp_of(path):
    if path.suffix == ".json":
        return json.loads(path.read_text())
    with h5py.File(path) as file:
        return dict(file.attrs) | json.loads(file.attrs["provenance"])


def test_every_stored_file_says_what_it_is_and_what_made_it(tmp_path):
    study = Study.simulated(tmp_path, analyses=["robust", "scan"], ancestry={"components": 1}).run_in_process()
    study.set(gram_on="gpu", robust={"ridge": 1}).run_in_process()
    files = [*study.output.rglob("*.h5"), *study.output.rglob("*.json")]
    stamps = list(map(stamp_of, files))
    assert all(stamp["format_version"] == FORMAT_VERSION and stamp["gxeflow"] and stamp["created"] for stamp in stamps)
    kinds = {stamp["gxeflow_format"] for stamp in stamps}
    assert len(kinds) > 15
    with tarfile.open(Path(__file__).with_name(f"version{FORMAT_VERSION}.tar.xz")) as archive:
        archive.extractall(tmp_path / "kept", filter="data")
    assert kinds <= {stamp_of(path)["gxeflow_format"] for path in (tmp_path / "kept").rglob("*.[hj][5s]*")}


def test_a_newer_intermediate_file_is_refused(kept):
    job = next(job for job in all_jobs(Schedule(kept)) if job.rule is SOLVE)
    with h5py.File(path := kept.path(AB_MATRIX(*job.keys[:2])), "r+") as file:
        file.attrs["format_version"] = FORMAT_VERSION + 1
    with pytest.raises(InputError, match=f"{path.name}: has format version {FORMAT_VERSION + 1}.*upgrade gxeflow"):
        job.run(kept)


def test_newer_results_are_not_replaced(kept, capsys):
    assert main(["check", "config.yaml"]) == 0
    kept.paths.provenance.write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    assert main(["check", "config.yaml"]) == 1
    assert f"provenance.json: has format version {FORMAT_VERSION + 1}" in capsys.readouterr().err
