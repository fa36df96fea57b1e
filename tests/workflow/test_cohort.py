"""Relatives and ancestry with no key: what a study finds, what it does, and what a key that is set leaves in doubt."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from cohorts import DEVICE_NAMES
from edited_studies import write_bed
from studies import Study, finished_jobs

import gxeflow
from gxeflow.cli import main
from gxeflow.files.records import read_record
from gxeflow.pipeline.leftovers import leftovers
from gxeflow.pipeline.output_folder import Headlines

N, M = 1200, 1600
CHROMOSOMES = np.repeat([1, 2], M // 2)


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    """Only the headlines are read here, and drawing takes most of the time."""
    for name in ("report.write_report", "scan_table._keep_figure"):
        monkeypatch.setattr(f"gxeflow.jobs.{name}", lambda *_: None)


def cohort(*, peoples=False, siblings=False, region=False, seed=0):
    """Genotypes, and a table whose trait has no G×E but that of its peoples and its homes."""
    rng = np.random.default_rng(seed)
    people, family = np.arange(N) // 2 % 2 * peoples, np.arange(N) // (1 + siblings)
    frequencies = rng.uniform(0.3, 0.5, M) + 0.06 * rng.standard_normal((2, M))
    haplotypes = rng.random((2, N, M)) < frequencies[people]
    if siblings:
        haplotypes[:, 1::2] = np.where(rng.random((2, N // 2, M)) < 0.5, haplotypes[:, ::2], haplotypes[:, 1::2])
    if region:
        haplotypes[:, :, 100:250] = haplotypes[:, :, 99:100] ^ (rng.random((2, N, 150)) < 0.05)
    e, noise, homes = rng.standard_normal((3, N))
    y = (people + siblings * 1.5 * homes[family]) * e + 0.5 * noise
    return haplotypes.sum(0), pd.DataFrame({"IID": [f"S{at}" for at in range(N)], "y": y, "e": e, "people": people})


def written(folder, calls, table, **config):
    for number in (1, 2):
        write_bed(folder / f"chr{number}", calls[:, number == CHROMOSOMES], number, table.IID)
        lines = (f"{number} v{number}_{j} 0 {900 * j + 1} A G\n" for j in range(M // 2))
        (folder / f"chr{number}.bim").write_text("".join(lines))
    table.to_csv(folder / "t.tsv", sep="\t", index=False)
    columns = {"traits": ["y"], "exposures": ["e"], "analyses": ["robust", "scan"], "gram_on": "gpu"}
    return Study(folder, genotypes=folder / "chr*.bed", phenotypes=folder / "t.tsv", **columns | config)


def in_python(calls, table, covariates=None, **options):
    return gxeflow.robust(calls, table.y, table.e, covariates, chromosomes=CHROMOSOMES, **{"device": "cpu"} | options)


def done(notes):
    return [note.partition(":")[0] for note in notes.note if " found" in note]


def test_a_clean_cohort_gets_neither_even_with_a_region_of_long_ld(tmp_path, capsys):
    study = written(tmp_path, *cohort(region=True), analyses=["scan"])
    assert main(["check", str(study.path)]) == 0
    assert "If the genotypes show relatives, finding the pairs takes up to" in capsys.readouterr().out
    assert not done(study.run_in_process().table("notes")) and not {"kinship", "shared_ancestry"} & set(study.done)
    assert study.table("ancestry").empty and not leftovers(study.plan, matrices=False)


def test_a_job_that_begins_as_the_look_changes_the_plan_still_runs(tmp_path):
    study = written(tmp_path, *cohort(siblings=True))
    first = study.plan
    early = next(iter(first.models.values())).design
    study.run_in_process(before="kinship")
    first.paths.of(early.design).unlink(missing_ok=True)
    assert study.plan.key != first.key and early not in study.schedule.jobs()
    plan, log = first.paths.plan(first.key), tmp_path / "job.log"
    ran = subprocess.run(
        [sys.executable, "-m", "gxeflow", "job", early.rule, plan, early.key, "--log", log], capture_output=True
    )
    assert ran.returncode == 0 and first.paths.has(early), ran.stderr


def test_ancestry_that_a_covariate_spans_is_not_added_again():
    calls, table = cohort(peoples=True)
    found, spanned = (in_python(calls, table, own) for own in (None, table.people))
    assert done(found.notes) == ["ancestry was found that the covariates lack"] and not done(spanned.notes)
    assert found.findings.verdict[0] == spanned.findings.verdict[0] == "none"


@pytest.mark.parametrize("device", DEVICE_NAMES)
def test_both_are_found_and_allowed_for_as_in_python_and_monsterlm_stays_as_published(tmp_path, device):
    calls, table = cohort(peoples=True, siblings=True)
    study = written(tmp_path, calls, table, analyses=["robust", "monsterlm"], block_size=100, device=device)
    study.run_in_process(before=None)
    lines = read_record(study.plan.paths.headlines, Headlines).lines
    assert lines[0].startswith("Relatives were found: 6") and "1 component joined" in lines[1]
    pairs = study.table("kinship")
    assert (pairs.IID2.str[1:].astype(int) - pairs.IID1.str[1:].astype(int) == 1).sum() == N // 2 > 0.98 * len(pairs)
    assert abs(np.corrcoef(study.table("ancestry").PC1, table.people)[0, 1]) > 0.9
    assert study.table("findings").verdict[0] in ("none", "scale") and not leftovers(study.plan, matrices=False)
    variance = study.table("variance").set_index("analysis").estimate
    np.testing.assert_allclose(variance["robust"], in_python(calls, table, block_size=100).variance.estimate, atol=1e-4)
    plain = gxeflow.monsterlm(calls, table.y, table.e, chromosomes=CHROMOSOMES, block_size=100, device="cpu")
    np.testing.assert_allclose(variance["monsterlm"], plain.variance.estimate, atol=1e-8)


@pytest.mark.parametrize(
    ("kind", "config", "options"),
    [
        ("peoples", {"ancestry": {"components": 0}}, {"components": 0}),
        ("siblings", {"samples": {"kinship": "none"}}, {"kinship": "none"}),
    ],
)
def test_a_key_that_is_set_stands_and_what_it_leaves_goes_into_the_verdicts(tmp_path, kind, config, options):
    calls, table = cohort(**{kind: True})
    study = written(tmp_path, calls, table, scan={"lead_p": 1e-3}, **config).run_in_process(before=None)
    assert study.table("findings").verdict[0] == "cohort" and not done(study.table("notes"))
    assert set(study.table("lead_variants").query("test == 'interaction'").verdict) == {"cohort"}
    said = " ".join(read_record(study.plan.paths.headlines, Headlines).lines)
    assert "holds in none of 1 pair" in said and said.count("cannot be told from relatives or ancestry") == 2
    with pytest.warns(UserWarning, match="can pass for G and G×E"):
        assert in_python(calls, table, **options).findings.verdict[0] == "cohort"


def test_what_a_short_table_or_a_plain_scan_leaves_goes_into_the_verdicts():
    calls, table = cohort(siblings=True)
    with pytest.warns(UserWarning, match="lacks their pairs"):
        assert in_python(calls, table, kinship=[[0, 1, 0.25]]).findings.verdict[0] == "cohort"
    calls, table = cohort(peoples=True)
    with pytest.warns(UserWarning, match="remove `scan.exposure_by_covariates: false`"):
        options = {"chromosomes": CHROMOSOMES, "lead_p": 1e-3, "exposure_by_covariates": False, "device": "cpu"}
        leads = gxeflow.scan(calls, table.y, table.e, **options).lead_variants
    assert set(leads.query("test == 'interaction'").verdict) == {"cohort"}


def test_structure_in_variants_with_no_places_goes_into_the_verdicts():
    calls, table = cohort(peoples=True)
    with pytest.warns(UserWarning, match="or else LD"):
        assert gxeflow.robust(calls[:, :800], table.y, table.e, device="cpu").findings.verdict[0] == "cohort"
    assert gxeflow.scan(calls[:, :50], table.y, table.e, device="cpu").notes.note.str.contains("too few").any()


@pytest.mark.product
def test_through_snakemake_what_was_found_is_not_looked_for_again(tmp_path):
    study = written(tmp_path, *cohort(peoples=True, siblings=True))
    first = study.command("run")
    assert first.returncode == 0 and "Relatives were found" in first.stdout, first.stdout
    assert {"look", "kinship", "shared_ancestry"} <= set(finished_jobs(first)) and study.pending_jobs() == {}
    assert study.command("clean").returncode == 0 and study.pending_jobs() == {}
    study.edit_table(lambda frame: frame.assign(y=frame.y.astype(float) ** 3))
    again = study.command("run")
    assert again.returncode == 0 and not {"look", "kinship", "shared_ancestry", "balance"} & set(finished_jobs(again))
