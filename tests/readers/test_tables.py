import csv
import gzip
import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gxeflow import read_genotypes
from gxeflow.cohort.tables import TableOptions, read_table
from gxeflow.errors import InputError
from gxeflow.files.text import lines
from gxeflow.gpuls.inputs import bare_text_matrix

CLEAN = "IID,bmi,site\n007,21.5,Zürich\n7,NA,Bern\n08,-0.25,Bern\n09,1e3,Zürich\n"
SPELLINGS = {
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": " " + CLEAN.replace(",", " \t  "),
    "pipes": CLEAN.replace(",", "|"),
    "padded": CLEAN.replace(",", " , "),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "spaces and decimal comma": CLEAN.replace(",", " ").replace(".", ","),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "single quotes": "".join("'" + line.replace(",", "','") + "'\n" for line in CLEAN.splitlines()),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 unmarked": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "Windows": CLEAN.encode("cp1252"),
    "decomposed accent": CLEAN.replace("ü", "u\u0308", 1),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "title": "Sample data export\n\n" + CLEAN,
    "title of as many words": "Sample data export\n" + CLEAN.replace(",", " "),
    "padded title": "Export,,\n,,\n" + CLEAN,
    "comments": "# made by hand\n#" + CLEAN + "# the end\n",
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "trailing separator": CLEAN.replace("\n", ",\n").replace("site,", "site"),
    "total": CLEAN + "Total,1021.25,\n",
    "Oxford sample file": "ID_1 ID_2 bmi site\n0 0 C D" + CLEAN[12:-1].replace(",", " ").replace("\n", "\n0 "),
    "grouped thousands": CLEAN.replace("1e3", '"1,000.0"'),
    "grouped thousands and decimal comma": CLEAN.replace(",", ";").replace(".", ",").replace("1e3", "1.000,0"),
    "row names": CLEAN.removeprefix("IID,"),
    "row numbers": "".join(f"{row or ''},{line}\n" for row, line in enumerate(CLEAN.splitlines())),
    "Excel text guard": CLEAN.replace("007", '="007"'),
    "minus sign": CLEAN.replace("-", "−"),
    **{name: CLEAN.replace("IID", name) for name in ("eid", "f.eid", "Sample ID", "mouse_id")},
    **{f"missing {code}": CLEAN.replace("NA", code) for code in ("", ".", "nan", "#N/A", "-")},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_ordinary_spellings_give_the_clean_result(write, spelling):
    frame = read_table(write("t.txt", SPELLINGS[spelling]))
    assert (frame.index.tolist(), frame.columns.tolist()) == (["007", "7", "08", "09"], ["bmi", "site"])
    assert_array_equal(frame["bmi"], [21.5, np.nan, -0.25, 1000])
    assert frame["site"].tolist() == ["Zürich", "Bern", "Bern", "Zürich"]


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        ("ID\tx\na\t1,234\nb\t2,500\n", "tables.decimal", {"decimal": ","}, [1.234, 2.5]),
        ("ID\tx\na\t1,234\nb\t2.5\n", "tables.decimal", {"decimal": "."}, [1234, 2.5]),
        ("ID;x;y\na;1.234;0,5\nb;2;0,25\n", "tables.decimal", {"decimal": ","}, [1234, 2]),
        ("ID;x\na;1.200\nb;900\n", "tables.decimal", {"decimal": ","}, [1200, 900]),
        ("ID;x\na;1.200\nb;900\n", "tables.decimal", {"decimal": "."}, [1.2, 900]),
        ("ID x\na 25\nb 999\nc 31\n", "line 3: 999 looks like", {"missing": ("999",)}, [25, np.nan, 31]),
        ("ID x\na -9\nb -12\nc 4\n", "line 2: -9 could be", {"missing": ()}, [-9, -12, 4]),
        ("ID x\na -9.0\nb -12\nc 4\n", "tables.missing", {"missing": (-9,)}, [np.nan, -12, 4]),
        ("ID x\na -999\nb 3\nc 4\n", "-999 looks like", {"missing": ("-999",)}, [np.nan, 3, 4]),
        ("ID x\na 1\nb <0.5\nc <0.5\n", "'x', line 3: '<0.5'", {"missing": ("<0.5",)}, [1, np.nan, np.nan]),
        ("ID x\na 01\nb 1\nc 3+\n", "tables.categorical", {"categorical": ("x",)}, ["01", "1", "3+"]),
        ("ID x\na No\nb no\nc no\n", "line 2: .* spelt almost alike", {"categorical": ("x",)}, ["No", "no", "no"]),
        ("eid sample x\na 5 1\nb 6 2\n", "tables.id_column", {"id_column": "eid"}, [1, 2]),
        ("x\n1,25\n2,5\n", "tables.separator", {"decimal": ","}, [1.25, 2.5]),
        ("x\n1,25\n2,5\n", "tables.separator", {"separator": ","}, [25, 5]),
    ],
)
def test_an_ambiguity_names_the_key_that_settles_it(write, text, message, options, expected):
    path = write("t.txt", text)
    with pytest.raises(InputError, match=message):
        read_table(path)
    assert_array_equal(read_table(path, options=TableOptions(**options))["x"].tolist(), expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.5\nNA\n2\n", [1.5, np.nan, 2]),
        ("\n1.5\n\n2\n\n", [np.nan, 1.5, np.nan, 2]),
        ("1,5\n1,25\n2\n", [1.5, 1.25, 2]),
        ("x\n1.5\n2\n", [1.5, 2]),
        ("M\nF\nM\n", ["M", "F", "M"]),
        ("ID x\na -9\nb 1\nc 2\n", [np.nan, 1, 2]),
        ("ID x\na -9\nb M\nc F\n", ["nan", "M", "F"]),
        ("ID x\na -9\nb -8\nc -11\nd 4\n", [-9, -8, -11, 4]),
        ("ID x\na AA\nb Aa\nc aa\n", ["AA", "Aa", "aa"]),
        ("ID x\na TRUE\nb FALSE\n", [1, 0]),
        ("ID x\na None\nb statin\n", ["None", "statin"]),
        ("ID;x;y\na;0,5;0.5\nb;2;1.5\nc;3;2.5\n", [0.5, 2, 3]),
        ("x,age\npatient,48\ncontrol,50\n", ["patient", "control"]),
        ("x,sex\npatient,M\ncontrol,F\n", ["patient", "control"]),
        ("ID,x,codes\na,1,A|B\nb,2,C|D\n", [1, 2]),
        ("ID,x,a;b\na,1,A;B\nb,2,C;D\n", [1, 2]),
        ("ID x\na 99\nb 61\nc 60\n", [99, 61, 60]),
        ("ID x\na 999\nb 610\nc 850\n", [999, 610, 850]),
        ("ID\tx\na\t1,234\nb\t25,880.5\n", [1234, 25880.5]),
        ("eid,21001,x\n1001,5,6\n1002,7,8\n", [6, 8]),
        ('"x" "y"\n"a" "say \\"no\\"" 1\n"b" "c d" 2\n', ['say "no"', "c d"]),
    ],
)
def test_what_needs_no_option(write, text, expected):
    assert_array_equal(read_table(write("x.txt", text))["x"].tolist(), expected)


def test_a_code_that_the_config_leaves_out_is_refused_until_it_is_settled(write):
    path = write("t.txt", "ID x y\na -9 <1\nb 25 2\nc 26 3\n")
    with pytest.raises(InputError, match=r"column 'x', line 2: -9 looks like a code.*add \['-9'\] to `tables.missing`"):
        read_table(path, options=TableOptions(missing=("<1",)))
    assert read_table(path, options=TableOptions(missing=("<1",), numeric=("x",))).x.tolist() == [-9, 25, 26]


def test_other_encodings_and_separators_can_be_named(write):
    path = write("t.txt", "ID:город\na:Омск\n".encode("cp1251"))
    frame = read_table(path, options=TableOptions(encoding="cp1251", separator=":"))
    assert frame.to_dict() == {"город": {"a": "Омск"}}
    with pytest.raises(InputError, match=r"tables\.encoding"):
        read_table(path, options=TableOptions(encoding="utf-8"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ID,x,y\na,1,2\nb,1\nc,1,2\nd,1,2\n", "line 3: has 2 fields, but the header gives 3"),
        ("ID,x,y\na,1,2\nb,1,2,3\nc,1,2\nd,1,2\n", "line 3: has 4 fields"),
        ("ID,x\na,1\nb,-Inf\n", "column 'x', line 3: the value is infinite"),
        ("ID,x\na,1\nb,1e999\n", "infinite"),
        ("ID,x\na,1\n,2\n", "line 3: the sample ID is empty"),
        ("ID,x,x\na,1,2\n", "2 columns are named 'x'"),
        ("a,1,2\nb,3,4\n", "has no header"),
        ('ID,x\na,u\nb,u\nc,u\nd,"v\ne,w\n', "line 5: a quotation mark is never closed"),
        ('ID,x\na,"u\nb,v"\nc,w\n', "line 2: a stray quotation mark"),
        ("<html><body>Not Found</body></html>", "web page"),
        (b"PK\x03\x04....", "Excel workbook or zip archive is truncated"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "truncated"),
        (" \n\n", "empty"),
    ],
)
def test_faults(write, text, message):
    with pytest.raises(InputError, match=message):
        read_table(write("t.txt", text))


def test_a_line_past_the_limit_is_refused(write, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 100)
    with pytest.raises(InputError, match="longer than the limit"):
        read_table(write("t.txt", "a," * 100))


def test_numbers_are_rounded_as_python_rounds_them(write, either_kernel):
    rng = np.random.default_rng(0)
    values = rng.normal(size=600) * 10.0 ** rng.integers(-25, 25, 600)
    texts = [form % value for value in values for form in ("%.6g", "%.15g", "%.16g", "%.17g", "%.18e", "%f")]
    texts += ["9007199254740993", "4503599627370496.5", "+.5", "5.", "0e999", "00012", "1e-400", "1200E-2"]
    frame = read_table(write("x.txt", "\n".join(texts)), options=TableOptions(missing=()))
    assert frame["x"].tolist() == list(map(float, texts))


@pytest.mark.parametrize("seed", range(6))
def test_cells_survive_any_quoting_and_chunking(write, monkeypatch, either_kernel, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(lines, "CHUNK_BYTES", int(rng.integers(1, 90)))
    labels = ["x" + "".join(rng.choice(list('ab ,;\t"é'), 4)) + "\ny" * (row % 5 == 4) + f"{row}z" for row in range(30)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=",;\t"[seed % 3], lineterminator=["\n", "\r\n"][seed % 2])
    writer.writerows([("ID", "label", "x"), *((f"s{row}", label, row) for row, label in enumerate(labels))])
    frame = read_table(write("t.txt", text.getvalue()))
    assert (frame["label"].tolist(), frame["x"].tolist()) == (labels, list(range(30)))


@pytest.fixture
def one_thread(monkeypatch):
    """Handing a tiny file from thread to thread takes longer than reading it."""
    monkeypatch.setattr("gxeflow.cohort.table_formats.one_ahead", iter)


@pytest.mark.parametrize("separator", ",;\t")
def test_any_name_survives_the_header(write, one_thread, separator):
    rng = np.random.default_rng(0)
    for trial in range(60):
        names = ["".join(rng.choice(list("a1 /{}\"'\t,;|#$.é-"), 4)).strip() + "x'"[trial % 2] for _ in range(3)]
        text = io.StringIO()
        writer = csv.writer(
            text, delimiter=separator, quoting=[csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC][trial % 3 == 0]
        )
        writer.writerows([["IID", *names], *([f"s{row}", 0.5, 1.5, row] for row in range(5))])
        frame = read_table(write("t.txt", text.getvalue()))
        assert (frame.columns.tolist(), len(frame)) == (names, 5)


@pytest.mark.parametrize("text", [CLEAN, "a b\n0 1\n2 NA\n", "1\n2\n", '"";"x"\n"a";0,5\n'])
def test_damage_gives_a_result_or_a_message(write, fuzz, one_thread, text):
    def read_bare(path):
        return (matrix := bare_text_matrix(path)) and list(matrix.runs())

    readers = read_table, read_bare, lambda path: read_genotypes(path).to_numpy()
    fuzz(write("t.txt", text), *readers, trials=150, alphabet=b'\n\r\t ,;"\\#-.e09\xff')
