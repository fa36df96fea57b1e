import bz2
import gzip
import lzma
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gxeflow import read_genotypes
from gxeflow.cohort.tables import read_table
from gxeflow.errors import InputError
from gxeflow.files import rdata
from gxeflow.genotypes.formats import describe

IDS = [f"{row:03}" for row in range(23)]
NAMES = [f"v{column}" for column in range(9)]


def as_integers(calls):
    return np.nan_to_num(calls, nan=-(2**31)).astype(np.int64)


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, bytes])
@pytest.mark.parametrize("encode", [np.asarray, as_integers])
def test_matrix_beside_other_objects(r, calls, tmp_path, stored, monkeypatch, compress, encode):
    monkeypatch.setattr(rdata, "RUN_VALUES", 50)
    matrix = r.matrix(encode(calls), r.vector(IDS), r.vector(NAMES), long=True)
    store = stored(r.save(tmp_path / "g.RData", compress, note=r.vector(["a"]), g=matrix, z=r.sequence(99)))
    assert_array_equal(store.values(np.arange(0, 9)).T, calls)
    assert (store.samples.iid.tolist(), store.variants.ids.tolist()) == (IDS, NAMES)


def test_row_numbers_are_not_ids_but_other_numbers_are(r, calls, write):
    counted = r.matrix(calls, r.as_character(r.sequence(23)))
    assert describe(write("g.rds", r.rds(counted))).samples is None
    numbered = r.matrix(calls, r.as_character(r.vector(np.arange(23) + 1e5)))
    assert describe(write("g.rds", r.rds(numbered))).samples.iid[0] == "100000"


@pytest.mark.parametrize("id_name", ["eid", "animal"])
def test_a_numeric_id_column_is_not_a_variant(r, calls, write, id_name):
    values = np.column_stack([np.arange(23) + 1000.0, calls])
    frame = r.frame(23, dict(zip([id_name, *NAMES], map(r.vector, values.T), strict=True)))
    for saved in (frame, r.matrix(values, columns=r.vector([id_name, *NAMES]))):
        matrix = read_genotypes(write("g.rds", r.rds(saved)))
        assert_array_equal(matrix.to_numpy(), calls)
        assert (matrix.sample_ids[1], matrix.variant_ids.tolist()) == ("1001", NAMES)


def test_factor_codes_are_not_genotypes(r, write):
    frame = r.frame(2, {"a": r.vector(np.array([0, 1])), "b": r.factor([1, 2], ["AA", "AG"])})
    with pytest.raises(InputError, match="column b: genotypes must be numeric, but found: factor"):
        describe(write("g.rds", r.rds(frame)))


def test_data_frame_of_every_column_type(r, tmp_path):
    wide_ids = np.array([2**53 + 1, 5, 6]).view(np.float64)
    columns = {
        "eid": r.vector(wide_ids, class_=r.vector(["integer64"])),
        "count": r.vector(np.array([1, -(2**31), 3])),
        "flag": r.vector(np.array([True, False, True])),
        "site": r.factor([2, 1, -(2**31)], ["10", "2"]),
        "sex": r.vector(["M", None, "F"]),
        "nested": r.vector([r.NULL] * 3),
    }
    path = r.save(tmp_path / "t.RData", table=r.frame(3, columns))
    frame = read_table(path, columns=["count", "flag", "site", "sex"])
    assert frame.index.tolist() == [str(2**53 + 1), "5", "6"]
    assert_array_equal(frame[["count", "flag"]].to_numpy(), [[1, 1], [np.nan, 0], [3, 1]])
    assert frame["site"].tolist()[:2] == ["2", "10"]
    assert frame["sex"].cat.codes.tolist() == [1, -1, 0]
    with pytest.raises(InputError, match="column 'nested': must hold numbers or text"):
        read_table(path)


def test_vectors_and_matrices_as_tables(r, tmp_path):
    values = np.array([[1.5, 4], [2.5, 5]])
    bare = read_table(r.save(tmp_path / "bmi.RData", y=r.vector(values[:, 0], names=r.vector(["a", "b"]))))
    assert bare.to_dict() == {"bmi": {"a": 1.5, "b": 2.5}}
    assert read_table(r.save(tmp_path / "z.RData", y=r.matrix(values[:, :1])))["z"].tolist() == [1.5, 2.5]
    matrix = r.save(tmp_path / "t.RData", pcs=r.matrix(values, columns=r.vector(["x", "y"])))
    vectors = r.save(tmp_path / "u.RData", x=r.vector(values[:, 0]), y=r.vector(values[:, 1]))
    for path in (matrix, vectors):
        assert read_table(path).to_dict("list") == {"x": [1.5, 2.5], "y": [4, 5]}


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (struct.pack(">iiq", 14, -1, 2**50), "truncated"),
        (struct.pack(">ii", 19, 1) * 1000, "nested deeper"),
        (struct.pack(">iiii", 16, 1, 9, 2**31 - 1), "a string was expected"),
    ],
    ids=["length", "depth", "string"],
)
def test_absurd_declarations_are_refused(r, write, item, message):
    with pytest.raises(InputError, match=message):
        describe(write("g.rds", r.rds(item)))


def test_a_failed_checksum_is_noticed(r, calls, tmp_path, write):
    data = bytearray(r.save(tmp_path / "g.RData", g=r.matrix(calls)).read_bytes())
    data[-6] ^= 1
    with pytest.raises(InputError, match="damaged"):
        describe(write("g.RData", bytes(data)))


def test_damage_gives_a_result_or_a_message(r, calls, write, fuzz, monkeypatch):
    monkeypatch.setattr(rdata, "find_spec", lambda name: None)
    columns = {"IID": r.factor(range(1, 24), IDS), "a": r.vector(calls[:, 0]), "b": r.sequence(23)}
    matrix = r.matrix(calls[:, :2], r.as_character(r.sequence(23)), r.vector(["a", "b"]))
    readers = read_table, lambda path: read_genotypes(path).to_numpy()
    for saved in (r.frame(23, columns), matrix):
        types = bytes([0, 1, 2, 3, 9, 13, 14, 16, 19, 24, 238, 254, 255])
        fuzz(write("g.rds", r.rds(saved)), *readers, trials=300, alphabet=types, in_place=True)
