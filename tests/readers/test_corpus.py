"""Files that R, PLINK and h5py really wrote."""

import csv

import numpy as np
import pytest
from joined_tables import load_cohort
from numpy.testing import assert_allclose, assert_array_equal
from shared_material import shared

from gxeflow import read_genotypes
from gxeflow.cohort.tables import TableOptions, read_table
from gxeflow.errors import InputError
from gxeflow.files.text import cells
from gxeflow.genotypes.convert import convert
from gxeflow.genotypes.encoding import Encoding
from gxeflow.genotypes.formats import describe

COLUMNS = ["trait_a", "trait_b", "exposure", "smoker", "age", "sex", "centre"]


def manifest(kind):
    with shared("data/formats/manifest.tsv").open() as file:
        entries = [entry for entry in csv.DictReader(file, delimiter="\t") if entry["kind"] == kind]
    assert entries
    return [(shared("data/formats") / entry["path"], entry) for entry in entries]


@pytest.fixture
def truth():
    return dict(np.load(shared("data/formats/truth.npz")))


def cohort_of(table, names):
    bed = shared("data/formats/genotypes/plink2_bed.bed")
    return load_cohort({bed: describe(bed)}, [table], names, TableOptions())


def test_every_genotype_file_gives_the_truth(truth, stored, monkeypatch):
    monkeypatch.setattr(cells, "COMPILE_FROM_BYTES", 0)  # quicker, over so many files
    for path, entry in manifest("genotypes"):
        store, matrix, expected = stored(path), read_genotypes(path), truth["genotypes"]
        values = store.values().T
        if entry["values"] == "scaled":
            expected = (expected - np.nanmean(expected, axis=0)) / np.nanstd(expected, axis=0, ddof=1)
            assert_allclose(values, expected, rtol=0, atol=1e-13, err_msg=path.name)
        else:
            if store.variants.counted_allele is not None:
                expected = np.where(store.variants.counted_allele == truth["alt"], expected, 2 - expected)
            assert_array_equal(values, expected, err_msg=path.name)
        assert_array_equal(matrix.to_numpy(), values, err_msg=path.name)
        assert (store.encoding is Encoding.CALLS) == store.allele_counts == (entry["values"] != "scaled"), path.name
        assert_allclose(store.moments.variance, np.nanvar(expected, axis=0, ddof=1), rtol=1e-12)
        if entry["has_ids"] == "yes":
            assert_array_equal(store.samples.iid, truth["sample_ids"], err_msg=path.name)
            assert_array_equal(store.variants.ids, truth["variant_ids"], err_msg=path.name)
        else:
            assert store.samples is None, path.name
            assert matrix.sample_ids is None, path.name


def test_every_table_gives_the_truth(truth):
    for path, entry in manifest("table"):
        names = [path.stem] if path.stem.startswith("vector_") else COLUMNS
        cohort = cohort_of(path, names)
        present = cohort.in_tables
        assert present.sum() == (380 if "absent" in path.name else 400), path.name
        for name, column in cohort.columns.items():
            values = column.values[present]
            values = values if column.levels is None else np.array(column.levels)[values.astype(int)]
            assert_array_equal(values, truth[name.removeprefix("vector_")][present], err_msg=path.name)
            assert np.isnan(column.values[~present]).all()
        frame = read_table(path)
        assert (frame.index.name == "IID") == (entry["has_ids"] == "yes"), path.name
        assert set(frame.columns) == set(names), path.name


def test_every_broken_file_is_named_with_its_cause(tmp_path):
    for path, entry in manifest("bad"):
        if path.stem == "constant_exposure":  # a sound table; the design refuses it
            continue
        with pytest.raises(InputError) as caught:
            convert(path, tmp_path / "g.h5") if entry["role"] == "genotypes" else cohort_of(path, COLUMNS)
        assert caught.value.file == path
        message = f"{caught.value.place} {caught.value.cause}".lower()
        for choices in entry["error_words"].lower().split(";"):
            assert any(word in message for word in choices.split("/")), (path.name, message)
        assert not list(tmp_path.iterdir())


def test_mice():
    files = {path: describe(path) for path in (shared(f"data/mice/chr{number}.bed") for number in (18, 19))}
    assert [found.chromosomes for found in files.values()] == [{"18": 389}, {"19": 258}]
    table = shared("data/mice/traits.tsv")
    cohort = load_cohort(files, [table], ["CD8", "male"], TableOptions())
    assert (cohort.n_samples, cohort.n_in_any_file, cohort.warnings) == (1940, 1940, [])
    assert_array_equal(cohort.columns["CD8"].values, np.genfromtxt(table, skip_header=1, usecols=2))


def test_monsterlm_demo():
    folder = shared("data/monsterlm_demo")
    path = folder / "genotype_matrix_sim_3blocks.RData"
    description = describe(path)
    assert (description.n_samples, description.n_variants, description.samples) == (5000, 1500, None)
    names = ["outcome_A", "exposure_A"]
    cohort = load_cohort({path: description}, [folder / f"{name}.RData" for name in names], names, TableOptions())
    assert cohort.samples is None
    assert cohort.in_tables.all()
    assert all(np.isfinite(column.values).sum() == 5000 for column in cohort.columns.values())
