"""Studies with `partition`, `joint` and adjusted exposures."""

import numpy as np
import pandas as pd
import pytest
from studies import ENDING, Study, assert_quiet, finished_jobs

import gxeflow
from gxeflow.analyses import driver
from gxeflow.analyses.scan.metadata import read_metadata
from gxeflow.errors import InputError
from gxeflow.files.records import read_record
from gxeflow.genotypes.annotations import named_in
from gxeflow.genotypes.variants import Variants
from gxeflow.jobs.report import read_tables
from gxeflow.pipeline.leftovers import leftovers
from gxeflow.pipeline.output_folder import Headlines
from gxeflow.report.findings import headlines
from gxeflow.report.results import StudyResults

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def few_probes(monkeypatch):
    monkeypatch.setattr("gxeflow.analyses.robust.estimation.MOST_PROBES", 16)


def simulated(folder, scenario, **config):
    study = Study.simulated(folder, samples=400, variants=200, chromosomes=2, scenario=scenario, block_size=20)
    return study.set(**config)


def arguments_of(study):
    table, config = pd.read_csv(study.config["phenotypes"], sep="\t", index_col="IID"), study.config
    return gxeflow.read_genotypes(config["genotypes"]), *(
        table[config[key]] for key in ("traits", "exposures", "covariates")
    )


@pytest.mark.parametrize("route", [{"gram_on": "cpu"}, {"gram_on": "gpu"}, {"gram_on": "gpu", "robust": {"ridge": 1}}])
def test_partition_shares_robusts_a_and_gives_pythons_numbers(tmp_path, route, monkeypatch):
    built, build = [], driver.build_gram
    monkeypatch.setattr(driver, "build_gram", lambda *given, **named: built.append(1) or build(*given, **named))
    study = simulated(tmp_path, "annotation", analyses=["robust", "partition"], **route).run_in_process()
    assert len(built) == 10
    expected = gxeflow.partition(*arguments_of(study), study.config["annotations"], block_size=20, device="cpu").parts
    found = study.table("partition")
    assert found.annotation.tolist() == expected.annotation.tolist() and set(study.table("blocks").analysis) == {
        "robust"
    }
    np.testing.assert_allclose(found[["estimate", "se", "p_value"]], expected[["estimate", "se", "p_value"]], rtol=1e-6)
    assert found.set_index("annotation").n_variants[["enriched", "ordinary"]].unique().tolist() == [40, 50]
    alone = gxeflow.robust(*arguments_of(study), block_size=20, device="cpu", **route.get("robust", {})).variance
    np.testing.assert_allclose(study.table("variance").estimate, alone.estimate, rtol=1e-6)
    assert not leftovers(study.plan, matrices=False)


@pytest.mark.product
def test_an_edited_annotation_repeats_only_partition(tmp_path):
    study = simulated(
        tmp_path, "annotation", analyses=["robust", "partition", "scan"], gram_on="gpu", traits=["trait1"]
    )
    study.set(robust={"calibrate": False, "null_traits": 0}).run_in_process().as_if_reported()
    robusts = {path: path.stat().st_mtime_ns for path in study.pieces("sums")}
    (tmp_path / "ordinary.txt").write_text("sim1_1\n")
    assert_quiet(done := study.command("run"))
    assert finished_jobs(done) == {"annotate": 1, "ab_solve": 1} | ENDING
    assert all(path.stat().st_mtime_ns == time for path, time in robusts.items())
    assert "the annotation 'ordinary' lies in too few blocks" in done.stdout
    assert (study.output / "figures/partition.1.trait1.exposure.pdf").exists()
    assert not (study.set(analyses=["robust"]).run_in_process().output / "partition.tsv").exists()


@pytest.mark.parametrize("gram_on", ["cpu", "gpu"])
def test_joint_and_the_adjusted_scan_give_pythons_numbers_with_gaps(tmp_path, gram_on):
    study = simulated(tmp_path, "proxy", analyses=["joint", "scan"], gram_on=gram_on, robust={"missing": "shared"})
    gaps = {"proxy": 9, "trait2": 5}
    study.edit_table(
        lambda frame: frame.assign(**{name: frame[name].where(frame.index % k > 0) for name, k in gaps.items()})
    )
    study.run_in_process(before=None if gram_on == "gpu" else "report")
    expected = gxeflow.joint(*arguments_of(study), block_size=20, missing="shared", device="cpu").parts
    numbers = ["estimate", "se", "p_value", "weight", "n_samples"]
    np.testing.assert_allclose(study.table("exposures")[numbers], expected[numbers], rtol=1e-6)
    assert [len(scans) for scans in study.schedule.scans.batches] == [2]
    tests = gxeflow.scan(*arguments_of(study), adjust_exposures=True, device="cpu").variants.dropna(subset="beta")
    for (trait, exposure), rows in tests.groupby(["trait", "exposure"]):
        found = pd.read_csv(study.output / f"scan/{trait}.{exposure}.tsv.gz", sep="\t")
        numbers = ["beta", "standard_error", "p_all_exposures", "n"]
        np.testing.assert_allclose(found[numbers], rows[numbers], rtol=1e-6)
    about = read_metadata(study.output / "scan/trait1.proxy.tsv.gz-meta.yaml")["interaction"]
    assert (about["term"], about["adjusted_interactions"]) == ("proxy", ["exposure"])
    if gram_on == "gpu":
        lines = read_record(study.plan.paths.headlines, Headlines).lines
        assert lines[0].startswith("Together, the exposures have") and "add `robust`" not in " ".join(lines)
        tables = read_tables(study.plan.paths, ["exposures"])
        tables["exposures"]["neg_log_10_p_value"] = 9
        found = StudyResults(tables, [], pd.DataFrame(), {}, {})
        assert "In 2 traits, that G×E cannot be told from amplification" in " ".join(headlines(found))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.bed", "chr1\t99\t200\n", [True, True, False]),
        ("a.bed", "1 100 199\n2 0 1\n", [False] * 3),
        ("a.txt", "chrom,start,end,name\n1,100,300,v0\n", [False, True, True]),
        ("a.txt", "SNP\nv2\nv0\n", [True, False, True]),
        ("a.txt", "v1 1 200\n", [False, True, False]),
        ("a.txt", "1 v1 0 200 A G\n", [False, True, False]),
        ("a.txt", "unknown\n", [False] * 3),
        ("a.annot", "CHR\tBP\tSNP\tCM\tANNOT\n1\t100\tv0\t0.1\t0\n1\t200\tv1\t0.2\t1\n", [False, True, False]),
        ("a.csv", "rsid,coding\nv0,TRUE\nv1,FALSE\n", [True, False, False]),
        ("a.csv", "SNP,gene\nv0,APOE\nv1,FTO\n", [True, True, False]),
        ("a.annot", "ANNOT\n0\n1\n0\n", "not a thin one"),
        ("a.annot", "CHR BP SNP CM base A B\n1 100 v0 0 1 0 1\n", "line 1: has 2 annotations"),
        ("a.annot", "CHR BP SNP CM A\n1 100 v0 0 0.3\n", "line 2: the mark '0.3'"),
        ("a.bed", "", [False] * 3),
        ("a.bed", "NC_000001.11 0 500\n", r"a.bed: none of its chromosomes \(NC_000001.11\) is among .* \(1\)"),
        ("a.tsv", "2\t0\t500\n", "none of its chromosomes"),
        ("a.tsv", "1\t0\t500\n1\t600\n", "a.tsv: line 2"),
        ("a.bed", "v1\n", "lists no regions"),
    ],
)
def test_annotation_files(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    variants = [Variants(np.array(["v0", "v1", "v2"]), np.array(["1"] * 3), np.array([100, 200, 300]))]
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            named_in(tmp_path / name, variants)
    else:
        assert named_in(tmp_path / name, variants).tolist() == expected


def test_no_result_replaces_an_input(tmp_path):
    study = simulated(tmp_path, "proxy", analyses=["joint"], output=tmp_path)
    table = (tmp_path / "traits.tsv").rename(tmp_path / "exposures.tsv")
    with pytest.raises(InputError, match=r"exposures.tsv: is an input, and a result would replace it"):
        _ = study.set(phenotypes=table).plan
    before = table.read_bytes()
    study.set(analyses=["scan"]).run_in_process()
    assert table.read_bytes() == before
