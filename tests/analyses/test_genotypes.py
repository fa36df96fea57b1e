"""One contract for every kind of `Genotypes`, in every encoding."""

import h5py
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from gxeflow.genotypes.blocks import VariantSet
from gxeflow.genotypes.convert import convert
from gxeflow.genotypes.encoding import Encoding
from gxeflow.genotypes.on_device import read_ahead
from gxeflow.genotypes.reader import InMemory, Store
from gxeflow.linalg.columns import read

SAMPLES, VARIANTS = np.array([22, 0, 5, 6, 13]), np.array([1, 2, 3, 7, 8])


@pytest.fixture(params=list(Encoding), ids=lambda encoding: encoding.name)
def encoding(request):
    return request.param


@pytest.fixture
def matrix(encoding):
    calls = np.random.default_rng(0).choice([0, 1, 2, np.nan], (23, 9), p=[0.4, 0.3, 0.2, 0.1])
    return [calls, 0.9 * calls, np.float32(calls / 7), calls / 7][list(Encoding).index(encoding)]


@pytest.fixture(params=["array", "store"])
def genotypes(request, matrix, encoding, tmp_path):
    if request.param == "array" and encoding is not Encoding.DOSAGES:  # an array is not copied to save space
        return InMemory(matrix)
    with h5py.File(tmp_path / "g.h5", "w") as file:
        file["genotypes"] = matrix
    convert(tmp_path / "g.h5", tmp_path / "store.h5")
    return Store(tmp_path / "store.h5")


def test_it_states_its_encoding_and_reads_any_variants_and_samples(genotypes, matrix, encoding):
    assert (genotypes.encoding, genotypes.n_samples, genotypes.n_variants) == (encoding, 23, 9)
    assert (
        genotypes.read(VARIANTS).dtype == encoding.dtype and genotypes.read(VARIANTS).nbytes == 5 * genotypes.row_bytes
    )
    assert_array_equal(genotypes.values(), matrix.T)
    assert_array_equal(genotypes.values(VARIANTS[::-1], SAMPLES), matrix[np.ix_(SAMPLES, VARIANTS[::-1])].T)
    with pytest.raises(IndexError):
        genotypes.read(np.array([-1]))


def test_its_moments_are_those_of_the_chosen_samples(genotypes, matrix):
    assert_allclose(genotypes.moments.mean, np.nanmean(matrix.astype(float), 0))
    assert_allclose(genotypes.moments_of(SAMPLES).mean, np.nanmean(matrix[SAMPLES].astype(float), 0))


def test_a_block_may_span_files_of_other_encodings_and_orders(genotypes, matrix):
    other = np.random.default_rng(1).integers(0, 3, (23, 4))
    files = {"one": genotypes, "other": InMemory(other[::-1])}
    whole = VariantSet("1", files, {"one": VARIANTS, "other": np.arange(4)}, np.zeros(9))
    expected = np.hstack([matrix[:, VARIANTS], other])[SAMPLES].astype(float)[:, [0, 4, 5, 7]]
    with read_ahead([whole.part(np.array([0, 4, 5, 7]))], torch.device("cpu")) as loaded:
        columns = next(loaded).columns({"one": SAMPLES, "other": 22 - SAMPLES}, torch.device("cpu"))
    imputed = np.where(np.isnan(expected), np.nanmean(expected, 0), expected)
    assert_allclose(read(columns, slice(0, 5), slice(0, 4)).T, imputed)
