"""Any table or matrix, written in any supported way, reads back the same. Damaged, it gives a result or a message."""

import ctypes
import os
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from imputed_files import write_bgen
from numpy.testing import assert_array_equal
from pgenlib import PgenWriter
from pyarrow import parquet

from gxeflow import InputError, TableOptions, read_genotypes, read_table
from gxeflow.files import isolation
from gxeflow.files.text import cells, lines, workbook

# Labels that differ only in their spaces are refused, so each repeats its letters with its spaces marked.
WORDS = st.text("abcxyzé ,;'-", max_size=5).map(lambda middle: f"w{middle}{middle.replace(' ', '_')}d")
ID_FORMS = ("{:05}", "s{}", "1{}E1", "é-{}", "{}")


@st.composite
def tables(draw):
    n, form = draw(st.integers(4, 12)), draw(st.sampled_from(ID_FORMS))
    numbers = st.none() | st.integers(-8000, 8000).map(lambda whole: whole / 1024)
    x, label = (draw(st.lists(kind, min_size=n, max_size=n)) for kind in (numbers, st.none() | WORDS))
    ids = [form.format(7 * number + 3) for number in draw(st.permutations(range(n)))]
    return pd.DataFrame({"IID": ids, "x": np.array([0.5, *x[1:]], float), "label": ["word", *label[1:]]})


TABLE_WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.tsv.gz": lambda frame, path: frame.to_csv(path, index=False, sep="\t", na_rep="NA"),
    "t.txt": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-16"),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "t.parquet": lambda frame, path: frame.set_index("IID").to_parquet(path),
    "t.pq": lambda frame, path: frame.astype({"label": "category"}).set_index("IID").rename_axis(None).to_parquet(path),
    "t.feather": lambda frame, path: frame.astype({"label": "category"}).to_feather(path),
    "t.dta": lambda frame, path: frame.astype({"label": "category"}).to_stata(path, write_index=False, version=118),
    "t.sav": lambda frame, path: pyreadstat.write_sav(frame, path),
    "t.zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "t.xpt": lambda frame, path: pyreadstat.write_xport(frame, path),
}


@pytest.mark.parametrize("name", TABLE_WRITERS)
@settings(max_examples=4)
@given(frame=tables())
def test_a_table_reads_back(tmp_path, name, frame):
    TABLE_WRITERS[name](frame, tmp_path / name)
    found = read_table(tmp_path / name, options=TableOptions(decimal="," if name == "t.txt" else None))
    assert found.index.tolist() == frame.IID.tolist()
    assert_array_equal(found.x, frame.x)
    assert found.label.astype(object).fillna("").tolist() == frame.label.fillna("").tolist()


def write_vcf(calls, path):
    head = "##fileformat=VCFv4.2\n##FORMAT=<ID=GT,Number=1,Type=String,Description=x>\n#CHROM\tPOS\tID\tREF\tALT\t"
    rows = [f"{head}QUAL\tFILTER\tINFO\tFORMAT\t" + "\t".join(f"s{row}" for row in range(len(calls)))]
    for at, column in enumerate(calls.T, 1):
        spelt = ({0: "0/0", 1: "0|1", 2: "1/1"}.get(call, "./.") for call in column)
        rows.append(f"1\t{at}\tv{at}\tG\tA\t.\t.\t.\tGT\t" + "\t".join(spelt))
    path.write_text("\n".join(rows) + "\n")


def write_pgen(calls, path):
    with PgenWriter(os.fsencode(path), len(calls), variant_ct=calls.shape[1], nonref_flags=False) as writer:
        for column in calls.T:
            writer.append_biallelic(np.nan_to_num(column, nan=-9).astype(np.int8))
    path.with_suffix(".psam").write_text("#IID\n" + "".join(f"s{row}\n" for row in range(len(calls))))
    path.with_suffix(".pvar").write_text("".join(f"1 v{at} 0 {at + 1} A G\n" for at in range(calls.shape[1])))


def write_hdf5(calls, path):
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=calls.T, compression="gzip")
        file["sample_ids"] = np.array([f"s{row}" for row in range(len(calls))], "S")


MATRIX_WRITERS = {
    "g.vcf": write_vcf,
    "g.pgen": write_pgen,
    "g.h5": write_hdf5,
    "g.bgen": lambda calls, path: write_bgen(
        path, np.vstack([np.eye(3), [np.nan] * 3])[np.nan_to_num(calls.T, nan=3).astype(int)]
    ),
    "g.csv.gz": lambda calls, path: (
        pd.DataFrame(calls).add_prefix("rs").rename("s{}".format).to_csv(path, index_label="IID")
    ),
}
CALLS = arrays(float, st.tuples(st.integers(9, 14), st.integers(2, 8)), elements=st.sampled_from([0, 1, 2, np.nan]))


@pytest.mark.parametrize("name", MATRIX_WRITERS)
@settings(max_examples=4)
@given(calls=CALLS)
def test_a_matrix_reads_back(tmp_path, name, calls):
    MATRIX_WRITERS[name](calls, tmp_path / name)
    assert_array_equal(read_genotypes(tmp_path / name).to_numpy(), calls)


@pytest.mark.parametrize("name", [*TABLE_WRITERS, *MATRIX_WRITERS])
@settings(max_examples=100 if os.environ.get("GXEFLOW_LONG_TESTS") else 5)
@given(changes=st.dictionaries(st.integers(0, 9999), st.integers(0, 255), min_size=1, max_size=8), cut=st.booleans())
def test_damage_gives_a_result_or_a_message_that_names_the_file(tmp_path, name, changes, cut):
    rng, path = np.random.default_rng(0), tmp_path / name
    if name in MATRIX_WRITERS:
        MATRIX_WRITERS[name](rng.integers(0, 3, (12, 5)).astype(float), path)
    else:
        TABLE_WRITERS[name](pd.DataFrame({"IID": list("abcd"), "x": rng.random(4), "label": list("uvuv")}), path)
    data = bytearray(path.read_bytes())
    for place, byte in changes.items():
        data[place * 7919 % len(data)] = byte
    path.write_bytes(data[: len(data) - cut * (1 + min(changes) % len(data))])
    try:
        found = read_genotypes(path).to_numpy() if name in MATRIX_WRITERS else read_table(path)
    except InputError as error:
        assert Path(error.file).stem.startswith(name[0]) and error.cause
    else:
        assert found.ndim == 2


def spin():
    while True:
        pass


@pytest.mark.parametrize(("work", "cause"), [(lambda: ctypes.string_at(0), "crashed"), (spin, "gave nothing in 1 s")])
def test_a_library_that_crashes_or_hangs_names_the_file(write, monkeypatch, work, cause):
    monkeypatch.setattr(isolation, "FEWEST_SECONDS", 1)
    monkeypatch.setattr(pyreadstat, "read_sav", lambda *_, **__: work())
    with pytest.raises(InputError, match=f"t.sav: the library that reads it {cause}"):
        read_table(write("t.sav", "x"))


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_labels_and_declared_missing_values(tmp_path, suffix):
    path, is_spss = tmp_path / f"t.{suffix}", suffix == "sav"
    code = 77.0 if is_spss else "a"
    frame = pd.DataFrame({"id": [1001, 1002, 1003, 1004], "event": [1, 0, code, 1], "age": [50, 61, code, 85]})
    labels = {"event": {0: "without", 1: "with", code if not is_spss else 77: "refused"}, "age": {85: "85 or more"}}
    missing = {"missing_ranges" if is_spss else "missing_user_values": {"event": [code], "age": [code]}}
    getattr(pyreadstat, f"write_{suffix}")(frame, path, variable_value_labels=labels, **missing)
    found = read_table(path)
    assert found.index.tolist() == ["1001", "1002", "1003", "1004"]
    assert (found.event.cat.categories.tolist(), found.event.cat.codes.tolist()) == (["without", "with"], [1, 0, -1, 1])
    assert_array_equal(found.age, [50, 61, np.nan, 85])
    assert_array_equal(read_table(path, options=TableOptions(numeric=("event",))).event, [1, 0, np.nan, 1])


@pytest.mark.parametrize("suffix", ["sav", "dta", "RData"])
def test_a_labelled_code_among_numbers(r, tmp_path, suffix):
    path, values = tmp_path / f"t.{suffix}", [61.0, 98, 93, 85, 70]
    labels = {85: "85 or more", 98: "Refused"}
    if suffix == "RData":
        named = r.vector(np.array(list(labels), float), names=r.vector(list(labels.values())))
        r.save(path, t=r.frame(5, {"x": r.vector(np.array(values), labels=named)}))
    else:
        getattr(pyreadstat, f"write_{suffix}")(pd.DataFrame({"x": values}), path, variable_value_labels={"x": labels})
    with pytest.raises(InputError, match=r"column 'x', row 2: 98 looks like .* add \['Refused'\] to `tables.missing`"):
        read_table(path, options=TableOptions(numeric=("x",)))
    assert_array_equal(read_table(path, options=TableOptions(missing=("Refused",))).x, [61, np.nan, 93, 85, 70])


def test_arrows_types(tmp_path):
    columns = {"eid": pa.array([2**60 + 1, 2**60 + 2]), "flag": [True, None], "scans": [[1], [2, 3]]}
    columns["dose"] = pa.DictionaryArray.from_arrays([1, 0], ["small", "large"], ordered=True)
    parquet.write_table(pa.table(columns), path := tmp_path / "t.parquet")
    found = read_table(path, columns=["flag", "dose"])
    assert found.index.tolist() == [str(2**60 + 1), str(2**60 + 2)] and found.dose.cat.codes.tolist() == [1, 0]
    assert_array_equal(found.flag, [1, np.nan])
    with pytest.raises(InputError, match="column 'scans': must hold numbers or text"):
        read_table(path)


def test_havens_declared_missing_values(r, tmp_path):
    declared = {"na_values": r.vector(np.array([77.0])), "na_range": r.vector(np.array([90.0, np.inf]))}
    attributes = r.pairs(declared | {"class": r.vector(["haven_labelled_spss", "haven_labelled"])})
    column = bytearray(r.vector(np.array([1.0, 77, 2, 98])))
    column[2] |= 3  # it is an object, with attributes
    path = r.save(tmp_path / "t.RData", t=r.frame(4, {"x": bytes(column) + attributes}))
    assert_array_equal(read_table(path).x, [1, np.nan, 2, np.nan])


def test_an_hdf5_file_that_the_caller_has_open(tmp_path, calls):
    write_hdf5(calls, path := tmp_path / "g.h5")
    with h5py.File(path) as file:
        assert_array_equal(read_genotypes(path).to_numpy(), file["X"][:].T)


@pytest.mark.parametrize(
    ("name", "module", "limit", "message"),
    [
        ("t.tsv.gz", cells, "MAX_LONG_TEXT_BYTES", "long cells hold more text than the limit"),
        ("t.xlsx", workbook, "MAX_TEXT", "more text than the limit"),
    ],
)
def test_text_past_a_limit_is_refused(tmp_path, monkeypatch, name, module, limit, message):
    monkeypatch.setattr(module, limit, 5000)
    TABLE_WRITERS[name](pd.DataFrame({"IID": range(20), "x": "w" * 1000}), tmp_path / name)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name)


def test_too_many_lines_are_refused_before_they_are_held(write):
    chunks = lines.line_chunks(write("t.txt", "1\n" * (lines.MOST_ROWS + 1)), TableOptions().dialect)
    with pytest.raises(InputError, match="more lines than the limit of 10,000,000"):
        next(chunks)


def test_a_listed_code_is_missing_despite_its_label_or_its_precision(tmp_path):
    frame = pd.DataFrame(
        {"IID": list("abcdefghijkl"), "smokes": [0, 1] * 5 + [9, 4], "bmi": np.float32([999.9, 20] * 6)}
    )
    frame.to_stata(path := tmp_path / "t.dta", write_index=False, value_labels={"smokes": {0: "no", 1: "yes", 9: "?!"}})
    found = read_table(path, options=TableOptions(missing=("9", "999.9")))
    assert found.smokes.cat.categories.tolist() == ["no", "yes", "4"] and found.bmi.isna().sum() == 6


@pytest.mark.parametrize(
    ("index", "expected"), [(pd.RangeIndex(7, 10, name="eid"), ["7", "8", "9"]), (pd.Index([2, 0, 5]), [0, 1, 2])]
)
def test_an_index_of_numbers_holds_ids_only_if_it_has_a_name(tmp_path, index, expected):
    pd.DataFrame({"x": [0.5, 1.5, 2.5]}, index).to_parquet(tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet").index.tolist() == expected
