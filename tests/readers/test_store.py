import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gxeflow import read_genotypes
from gxeflow.errors import InputError
from gxeflow.files import hdf5_matrix
from gxeflow.genotypes import convert as conversion
from gxeflow.genotypes.convert import convert
from gxeflow.genotypes.formats import bed, companion_files, describe
from gxeflow.genotypes.reader import Store
from gxeflow.genotypes.variants import chromosome_order, normalise_chromosome


@pytest.fixture
def write_h5(tmp_path):
    def write_h5(attributes=(), chunks=None, **datasets):
        with h5py.File(tmp_path / "g.h5", "w") as file:
            for name, values in datasets.items():
                dataset = file.create_dataset(name, data=values, chunks=chunks if np.ndim(values) == 2 else None)
                dataset.attrs.update(attributes)
        return tmp_path / "g.h5"

    return write_h5


@pytest.mark.parametrize("seed", range(24))
def test_round_trip_is_lossless_in_the_narrowest_type(seed, write_h5, stored, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(conversion, "TILE_BYTES", int(rng.integers(1, 400)))
    monkeypatch.setattr(hdf5_matrix, "RUN_VALUES", int(rng.integers(1, 100)))
    values = rng.choice([0, 1, 2, np.nan], (rng.integers(20, 40), rng.integers(3, 20)))
    values[0] = 1
    odd_value, value_bytes = [(2, 0), (0.25, 2), (0.1, 2), (-3.3, 8), (2**-20, 4), (1 / 7, 8)][seed % 6]
    values[rng.integers(len(values)), -1] = odd_value
    values[-1, rng.integers(values.shape[1] - 1)] = 0.5 if value_bytes else 0
    chunks = None if seed % 3 == 0 else tuple(int(size) for size in rng.integers(1, 4, 2))
    store = stored(write_h5(X=values if seed < 12 else values.T, chunks=chunks), n_samples=len(values))
    assert (store.n_samples, store.n_variants) == values.shape
    assert store.encoding == value_bytes
    assert store.allele_counts == (odd_value > 0)
    assert_array_equal(store.values(), values.T)
    assert_array_equal(store.values(np.arange(1, 3)), values.T[1:3])
    assert_allclose(store.moments.mean, np.nanmean(values, axis=0), rtol=1e-14)
    assert_allclose(store.moments.variance, np.nanvar(values, axis=0, ddof=1), rtol=1e-13)


def test_bed_bytes_are_copied_and_read_from_many_threads(calls, write_bed, stored, monkeypatch):
    monkeypatch.setattr(bed, "RUN_BYTES", 13)
    path = write_bed(calls)
    store, expected = stored(path), np.frombuffer(path.read_bytes()[3:], np.uint8).reshape(9, 6)
    out = np.zeros_like(expected)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: store.read(np.arange(row, row + 1), out[row : row + 1]), range(9)))
    assert_array_equal(out, expected)
    assert store.read(np.arange(0, 9), out) is out
    assert store.values(np.arange(4, 4)).shape == (0, 23)
    assert_array_equal(store.values(np.arange(0, 9)), calls.T)
    assert (store.samples.fid[3], store.samples.iid[3]) == ("f3", "s3")
    with pytest.raises(IndexError):
        store.read(np.arange(0, 10))
    with pytest.raises(ValueError, match="contiguous"):
        store.read(np.arange(0, 2), out[:4:2])


def test_padding_bits_are_not_samples(calls, write_bed, stored):
    assert_allclose(stored(write_bed(calls, padding=3)).moments.mean, np.nanmean(calls, axis=0), rtol=1e-15)


def test_bim_names_positions_and_long_alleles(calls, write_bed, stored):
    path = write_bed(calls[:, :3], bim=f"23 é 0 1e+05 {'A' * 500} G\r\n\r\nchrX b 0 7 C T\r\nchr2 c 0 9 G A")
    assert list(describe(path).chromosomes.items()) == [("2", 1), ("23", 1), ("X", 1)]
    variants = stored(path).variants.with_letters(22)
    assert variants.ids.tolist() == ["é", "b", "c"]
    assert variants.chromosome.tolist() == ["X", "X", "2"]
    assert variants.position.tolist() == [100000, 7, 9]
    assert variants.counted_allele.tolist() == ["A" * 500, "C", "G"]
    assert companion_files(path) == [path, path.with_suffix(".bim"), path.with_suffix(".fam")]


@pytest.mark.parametrize(
    ("bim", "message"),
    [
        ("1 a 0 1 A G\n1 b 0 2 A\n", "g.bim: line 2: has 5 fields"),
        ("1 a 0 1 A G\n1 b 0 x A G\n", "g.bim: line 2: the position 'x'"),
        ("1 a 0 1 A G\n", "g.bed: its size is 15 bytes"),
    ],
)
def test_faults_in_a_bim(calls, write_bed, stored, bim, message):
    with pytest.raises(InputError, match=message):
        stored(write_bed(calls[:, :2], bim=bim))


def test_chromosomes_sort_in_genome_order():
    names = sorted(["chrUn_1", "M", "chr10", "x", "0", "02", "chry"], key=chromosome_order)
    assert list(map(normalise_chromosome, names)) == ["2", "10", "X", "Y", "MT", "0", "Un_1"]
    assert normalise_chromosome("2.0") == "2"


def test_hdf5_orientation(calls, write_h5, caplog):
    ids = np.array([f"s{row}" for row in range(23)], dtype="S")
    assert_array_equal(read_genotypes(write_h5(X=calls.T, sample_ids=ids)).to_numpy(), calls)
    grouped = read_genotypes(write_h5(**{"X": calls, "samples/id": ids, "variants/id": ids[:9]}))
    assert (grouped.sample_ids[22], grouped.variant_ids[8]) == ("s22", "s8")
    assert read_genotypes(write_h5(X=calls.T)).shape == (9, 23)
    from_r = {"rhdf5-NA.OK": 1}
    assert read_genotypes(write_h5(from_r, X=calls), n_samples=23).shape == (23, 9)
    assert_array_equal(read_genotypes(write_h5(from_r, X=calls[:9]), n_samples=9).to_numpy(), calls[:9].T)
    assert read_genotypes(write_h5(X=calls.T), n_samples=23).shape == (23, 9) and not caplog.text


@pytest.mark.parametrize(("code", "dtype"), [(-9, "f4"), (-128, "i1"), (-(2**31), "i4")])
def test_known_codes_for_missing(calls, write_h5, stored, code, dtype):
    store = stored(write_h5(X=np.nan_to_num(calls, nan=code).astype(dtype)))
    assert_array_equal(store.values(np.arange(0, 9)).T, calls)


@pytest.mark.parametrize("code", [-1, 3, 9, 255])
def test_other_codes_for_missing_are_not_taken_for_values(calls, write_h5, stored, code):
    with pytest.raises(InputError, match=f"{code} is the only value outside 0 to 2"):
        stored(write_h5(X=np.nan_to_num(calls, nan=code)))


def test_centred_calls_are_real_values(calls, write_h5, stored):
    store = stored(write_h5(X=calls - 1))
    assert not store.allele_counts
    assert_array_equal(store.values(np.arange(0, 9)).T, calls - 1)


def test_a_late_fault_leaves_nothing_behind(calls, write_h5, tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5_matrix, "RUN_VALUES", 1)
    calls[20, 8] = np.inf
    for matrix in (calls, calls.T):
        with pytest.raises(InputError, match="row 21, variant g_9: the value is infinite"):
            convert(write_h5(X=matrix), tmp_path / "out" / "store.h5", n_samples=23)
        assert not list((tmp_path / "out").iterdir())


def test_several_matrices_and_foreign_files_are_refused(calls, write_h5):
    path = write_h5(first=calls, second=calls)
    with pytest.raises(InputError, match="first, second"):
        describe(path)
    with pytest.raises(InputError, match="not a gxeflow store"):
        Store(path)


def test_light_jobs_import_no_heavy_library():
    code = "import sys, gxeflow.genotypes.reader, gxeflow.genotypes.convert, gxeflow.cohort.join; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "pandas", "scipy", "numba"} & set(modules.split())


def test_a_disk_that_fills_among_small_arrays_is_an_error_and_no_crash(tmp_path):
    code = """
import resource, pathlib, numpy
from gxeflow.files.hdf5 import create_file
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
with create_file(pathlib.Path("full.h5"), "test") as file:
    file.update({str(number): numpy.ones(300) for number in range(9)})
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.stderr.endswith("full.h5: could not be written: File too large\n") and not list(tmp_path.iterdir())
