"""What each format version stored still opens, and what a later one stored is refused."""

import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import yaml
from studies import Study

import gxeflow
from gxeflow.analyses.robust import estimation
from gxeflow.cli import main
from gxeflow.errors import InputError
from gxeflow.files.records import FORMAT_VERSION
from gxeflow.pipeline.paths import TABLES

# What release 0.2.0 calls the stores of the kept studies' two files, when all their files are dated 1e9.
EARLIER_STORES = {"chr1.bed": "acad48974afeea3d", "dosages.txt": "2928eb241a2ecfc4"}


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def version(request, tmp_path, monkeypatch):
    """Unpack a study that was finished in one version into the working directory."""
    shutil.unpack_archive(Path(__file__).with_name(f"version{request.param}.tar.xz"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return request.param


def kept_study():
    return Study(Path(), **yaml.safe_load(Path("config.yaml").read_text()))


def results_of(version):
    """Both versions had another `robust`, and the first no curve in its scan, so only the rest can be compared."""
    paths = [Path("results", f"{name}.tsv") for name in TABLES if name != "notes"]
    tables = {
        path.name: pd.read_csv(path, sep="\t") for path in (*paths, *Path().glob("results/scan/*.gz")) if path.exists()
    }
    tables["blocks.tsv"] = tables["blocks.tsv"].drop(columns=["iterations", "residual"])
    names = ("variance.tsv", "blocks.tsv", *(["variance_by_chromosome.tsv"] if version > 1 else []))
    others = {name: tables[name].query("analysis != 'robust'").reset_index(drop=True) for name in names}
    return tables | others if version > 1 else others


def test_a_finished_study_is_run_again_in_its_folder(version, monkeypatch):
    for name in ("MOST_PROBES", "FEWEST_PROBES"):  # as when it was kept
        monkeypatch.setattr(estimation, name, 4)
    expected = results_of(version)
    assert len(expected["variance.tsv"]) >= 3
    kept_study().run_in_process()
    found = results_of(version)
    for name, table in expected.items():
        pd.testing.assert_frame_equal(found[name][list(table)], table, rtol=2e-6, obj=name)
    assert not list(Path().rglob("kept-*"))
    assert main(["clean", "config.yaml"]) == 0 and not list(Path().glob("results/work/recipes/*"))


def test_a_result_that_was_replaced_in_such_a_folder_is_not_lost(version):
    Path("results/scan/trait1.exposure.tsv.gz").write_text("mine")
    with pytest.raises(InputError, match="is not a file that gxeflow wrote"):
        kept_study().run_in_process()


def stores():
    return {Path(stamp_of(path)["source"]).name: path for path in Path("results/work/stores").iterdir()}


def test_its_results_and_its_converted_genotypes_open(version):
    for path in (*Path("results").glob("[!.]*.*"), *Path("results/scan").iterdir(), *stores().values()):
        assert main(["inspect", str(path)]) == 0, path
    (exported,) = gxeflow.export("results", "exported")
    assert len(pd.read_csv(exported, sep="\t", comment="#")) == 6


def test_its_converted_genotypes_are_used_and_not_converted_again(version):
    for path in (*Path().glob("chr1.*"), Path("dosages.txt")):
        os.utime(path, (1e9, 1e9))  # an archive rounds their times
    for name, path in stores().items():
        path.rename(path.with_stem(EARLIER_STORES[name]))
    expected = results_of(1)["variance.tsv"]
    study = kept_study().set(analyses=["monsterlm"]).run_in_process()
    assert "convert" not in study.done
    np.testing.assert_allclose(study.table("variance").estimate, expected.estimate, rtol=2e-6)


def stamp_of(path):
    if path.suffix == ".json":
        return json.loads(path.read_text())
    with h5py.File(path) as file:
        return dict(file.attrs) | json.loads(file.attrs["provenance"])


def test_every_stored_file_says_what_it_is_and_what_made_it(tmp_path):
    study = Study.simulated(tmp_path, analyses=["robust", "scan"], ancestry={"components": 1}).run_in_process()
    stamps = list(map(stamp_of, (*study.output.rglob("*.h5"), *study.output.rglob("*.json"))))
    assert all(stamp["format_version"] == FORMAT_VERSION and stamp["gxeflow"] and stamp["created"] for stamp in stamps)
    assert len({stamp["gxeflow_format"] for stamp in stamps}) > 15


def test_a_newer_store_is_refused(tmp_path):
    study = Study.simulated(tmp_path)
    job = study.run_in_process(before="cut_blocks")
    with h5py.File(path := next(study.output.glob("work/stores/*")), "r+") as file:
        file.attrs["format_version"] = FORMAT_VERSION + 1
    with pytest.raises(InputError, match=f"{path.name}: has format version {FORMAT_VERSION + 1}.*upgrade gxeflow"):
        study.do(job)


def test_newer_results_are_not_replaced(version, capsys):
    assert main(["check", "config.yaml"]) == 0
    Path("results/provenance.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    assert main(["check", "config.yaml"]) == 1
    assert f"provenance.json: has format version {FORMAT_VERSION + 1}" in capsys.readouterr().err
