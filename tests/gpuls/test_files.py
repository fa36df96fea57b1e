"""The forms that inputs take, and what is said of bad ones."""

import errno
import gzip
import os
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gxeflow.files import hdf5_matrix
from gxeflow.files.text import lines
from gxeflow.gpuls import actions, compact
from gxeflow.gpuls.inputs import open_matrix, read_whole


@pytest.mark.parametrize(
    "text",
    [
        b"0 1 2 3\n7 -9 0 1\n8 0 2 0\n",
        b"# a note\r\n0, 1, 2, 3\r\n\r\n7,-9,0,1 # another\r\n8,0,2e0,.0",
        gzip.compress(b" 0\t1\t2\t3\n7\t-9\t0\t1\t\n8  0 2 0\n\n", mtime=0),
    ],
    ids=["blanks", "commas and comments", "compressed"],
)
def test_bare_text_has_no_header_ids_or_missing_codes(text):
    Path("x.txt").write_bytes(text)
    matrix = open_matrix(Path("x.txt"), is_genotypes=True)
    assert_array_equal(read_whole(matrix), [[0, 1, 2, 3], [7, -9, 0, 1], [8, 0, 2, 0]])


@pytest.mark.parametrize("layout", ["rows", "columns", "vector", "rhdf5", "first of two"])
def test_hdf5_layouts(cohort, gpuls, monkeypatch, layout):
    monkeypatch.setattr(hdf5_matrix, "RUN_VALUES", 100)
    x = cohort.x[:, :1] if layout == "vector" else cohort.x
    with h5py.File("x.h5", "w") as file:
        stored = {"vector": x[:, 0], "rhdf5": x.T}.get(layout, x).astype(np.int8)
        dataset = file.create_dataset("g", data=stored, chunks={"rows": (7, 6), "columns": (90, 1)}.get(layout))
        if layout == "rhdf5":
            dataset.attrs["rhdf5-NA.OK"] = 1
        if layout == "first of two":
            file["h"] = cohort.y
    done = gpuls("-x x.h5 -y y.h5 -o fit.h5")
    assert_allclose(done["beta"], np.linalg.lstsq(x, cohort.y)[0], rtol=1e-10)
    assert ("warning" in done.messages) == (layout in ("rhdf5", "first of two"))


def test_x_may_be_in_a_genotype_format(cohort, gpuls):
    codes = np.array([3, 2, 0])[np.pad(cohort.x.T.astype(int), ((0, 0), (0, 2)))].reshape(6, -1, 4)
    Path("x.bed").write_bytes(b"\x6c\x1b\x01" + (codes << [0, 2, 4, 6]).sum(2).astype(np.uint8).tobytes())
    Path("x.fam").write_text("".join(f"f s{row} 0 0 1 -9\n" for row in range(90)))
    Path("x.bim").write_text("".join(f"1 v{j} 0 {j + 1} A G\n" for j in range(6)))
    assert_allclose(gpuls("-x x.bed -y y.h5 -o fit.h5")["beta"], np.linalg.lstsq(cohort.x, cohort.y)[0], rtol=1e-10)


def test_headers_and_ids_are_not_values(cohort, gpuls):
    for name, values in {"x": cohort.x, "y": cohort.y}.items():
        rows = [["IID", *(f"{name}{j}" for j in range(values.shape[1]))]]
        rows += [[f"s{i}", *row] for i, row in enumerate(values.tolist())]
        Path(f"{name}.tsv").write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    assert_allclose(gpuls("-x x.tsv -y y.tsv -o fit.h5")["beta"], np.linalg.lstsq(cohort.x, cohort.y)[0], rtol=1e-10)
    Path("e.csv").write_text("IID,diet\n" + "".join(f"s{i},{['fish', 'meat'][i % 2]}\n" for i in range(90)))
    gpuls("-x x.tsv -y y.tsv -e e.csv -t -o out.h5").assert_refused(1, "e.csv", "'diet'", "text")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("0 1 NA 0 1 2", ("row 41, column 3", "missing")),
        ("0 1 2 . 1 2", ("row 41, column 4", "missing")),
        ("0 nan 2 0 1 2", ("row 41, column 2", "missing")),
        ("0 1 2 0 1 -inf", ("row 41, column 6", "infinite")),
        ("1e200 1 2 0 1 2", ("row 41, column 1", "too large")),
        ("0 1 2 0 A/T 2", ("line 41, column 5", "'A/T' is not a number")),
        ("0 1 2 0 1,234 2", ("line 41, column 5", "'1,234' is not a number")),
        ("0 1 2", ("line 41", "3 fields", "have 6")),
    ],
)
def test_a_bad_line_is_named(cohort, gpuls, monkeypatch, line, words):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 1000)
    rows = Path("x.txt").read_text().splitlines()
    Path("x.txt").write_text("\n".join([*rows[:40], line, *rows[41:]]))
    gpuls("--compute-Ab -X x.txt -y y.txt -g count -o out.h5").assert_refused(1, "x.txt", *words)


@pytest.mark.parametrize("name", ["x", "y", "e"])
def test_integer_na_is_missing_in_any_input(cohort, save, gpuls, name):
    values = getattr(cohort, name).astype(np.int32)
    values[11, 0] = -(2**31)
    save(**{name: values})
    done = gpuls("-x x.h5 -y y.h5 -e e.h5 -n -k -o out.RData")
    done.assert_refused(1, f"{name}.h5", "row 12, column 1", "missing")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("bad.txt", b"", "empty"),
        ("bad.txt", b"# nothing\n", "no numbers"),
        ("bad.h5", b"0 1 2\n", "not an HDF5 file"),
        ("bad.RData", b"0 1 2\n", "not an R data file"),
    ],
)
def test_a_file_of_another_kind(cohort, gpuls, name, content, cause):
    Path(name).write_bytes(content)
    gpuls(f"-x {name} -y y.h5 -o out.h5").assert_refused(1, name, cause)


def test_what_cannot_be_fitted_leaves_no_kept_ab(cohort, save, gpuls):
    save(wide=cohort.rng.normal(size=(90, 100)), flat=np.column_stack([cohort.e, np.full(90, 0.1)]))
    gpuls("-x wide.h5 -y y.h5 -k -o out.h5").assert_refused(1, "wide.h5", "90 samples", "100 columns")
    gpuls("-x x.h5 -y flat.h5 -i -k -o out.h5").assert_refused(1, "flat.h5", "column 2", "constant")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("no b", ("no matrix named 'b'",)),
        ("other flags", ("A: is 7 by 7", "need 6 by 6")),
        ("other traits", ("b: is 7 by 2", "need 7 by 1")),
        ("nan", ("A, row 3, column 5", "not finite")),
        ("asymmetric", ("A, row 3", "not symmetric")),
        ("indefinite", ("A", "not positive")),
        ("truncated", ("truncated",)),
    ],
)
def test_a_broken_ab_file(cohort, gpuls, fault, words):
    assert gpuls("--compute-Ab -X x.h5 -y y.h5 -i -o ab.h5").code == 0
    with h5py.File("ab.h5", "r+") as file:
        if fault == "no b":
            del file["b"]
        elif fault in ("nan", "asymmetric"):
            file["A"][2, 4] = np.nan if fault == "nan" else 0
        elif fault == "indefinite":
            file["A"][2, 2] = 0.01
    if fault == "truncated":
        os.truncate("ab.h5", Path("ab.h5").stat().st_size // 2)
    rest = {"other flags": "-y y.h5", "other traits": "-y e.h5 -i"}.get(fault, "-y y.h5 -i")
    gpuls(f"--compute-ls -Ab ab.h5 -X x.h5 {rest} -o out.h5").assert_refused(1, "ab.h5", *words)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("-x x.h5 -o absent/out.h5", ("absent/out.h5", "does not exist")),
        ("-x x.h5 -o x.txt/out.RData", ("x.txt/out.RData", "Not a directory")),
        ("-x x.h5 -o folder.h5", ("folder.h5", "a folder")),
        ("-x x.h5 -o out.txt", ("out.txt", ".RData or .h5")),
        ("-X x.h5 -o out.h5", ("--compute-Ab", "use -x")),
        ("--compute-slow -X x.h5 -o out.RData", ("out.RData", "end in .h5")),
        ("--compute-Ab -X x.h5 -o out.h5 -g absent/count", ("absent/count", "does not exist")),
    ],
)
def test_a_bad_command_is_refused_before_the_work(cohort, gpuls, command, words):
    Path("folder.h5").mkdir()
    done = gpuls(f"{command} -y y.h5")
    done.assert_refused(1, *words)
    assert len(done.messages.splitlines()) == 1


def fail_with(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize("output", ["out.h5", "out.RData"])
def test_a_full_disk_leaves_the_earlier_result(cohort, gpuls, monkeypatch, output):
    Path(output).write_text("earlier")
    monkeypatch.setattr(os, "fsync", fail_with(OSError(errno.ENOSPC, "")))
    gpuls(f"-x x.h5 -y y.h5 -k -o {output}").assert_refused(1, output, "No space left")
    assert Path(output).read_text() == "earlier"


def test_a_lack_of_disk_memory_or_a_library_is_explained(cohort, gpuls, monkeypatch):
    command = "-x x.h5 -y y.h5 -o out.RData"
    monkeypatch.setitem(sys.modules, "rdata", None)
    gpuls(command).assert_refused(4, "rdata")
    monkeypatch.setattr(actions, "build_gram", lambda *_, **__: actions.torch.empty(2**59))
    gpuls(command).assert_refused(1, "out of memory")
    monkeypatch.setattr(compact.Spool, "append", fail_with(OSError(errno.ENOSPC, "")))
    gpuls(command).assert_refused(1, "temporary copy of x.h5", "No space left")


def test_links_are_written_through(cohort, gpuls):
    Path("ab.h5").symlink_to("elsewhere.h5")
    Path("count").symlink_to("elsewhere")
    assert gpuls("--compute-Ab -X x.h5 -y y.h5 -g count -o ab.h5").new_files == {"elsewhere.h5", "elsewhere"}
    assert Path("ab.h5").is_symlink() and Path("elsewhere").read_text() == "1"
