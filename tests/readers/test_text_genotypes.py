import gzip

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gxeflow import read_genotypes
from gxeflow.errors import InputError
from gxeflow.files.text import layout, lines

NAMES = [f"v{column}" for column in range(9)]
HEADER = " ".join(NAMES)


def render(calls, header="", label=lambda row: "", missing="NA"):
    rows = [
        label(row) + " ".join(missing if np.isnan(call) else f"{call:g}" for call in values)
        for row, values in enumerate(calls)
    ]
    return "\n".join([header] * bool(header) + rows) + "\n"


@pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
@pytest.mark.parametrize(
    ("header", "label", "last_id", "first_variant"),
    [
        ("", lambda row: "", None, "g_1"),
        ("", lambda row: f"ID{row + 2} ", "ID24", "g_1"),
        ("", lambda row: f"{row:04} ", "0022", "g_1"),
        ("", lambda row: f"0 s{row} ", "s22", "g_1"),
        (HEADER, lambda row: "", None, "v0"),
        (HEADER, lambda row: f'"{row + 1}" ', None, "v0"),
        (HEADER, lambda row: f'"s{row}" ', "s22", "v0"),
        (f"IID {HEADER}", lambda row: f"{row + 1} ", "23", "v0"),
        (f"animal {HEADER}", lambda row: f"{row + 500} ", "522", "v0"),
        (f'"" IID {HEADER}', lambda row: f"{row} s{row} ", "s22", "v0"),
        ("0 1 2 3 4 5 6 7 8", lambda row: "", None, "0"),
        (" ".join(str(1000 * k) for k in range(1, 10)), lambda row: "", None, "1000"),
        (f"Sample list, made on 2 May\n\nIID {HEADER}", lambda row: f"s{row} ", "s22", "v0"),
    ],
)
def test_layouts(calls, write, separator, header, label, last_id, first_variant):
    title, gap, rest = render(calls, header, label).rpartition("\n\n")
    matrix = read_genotypes(write("g.txt", title + gap + rest.replace(" ", separator)))
    assert_array_equal(matrix.to_numpy(), calls)
    assert (None if matrix.sample_ids is None else matrix.sample_ids[-1]) == last_id
    assert matrix.variant_ids[0] == first_variant


@pytest.mark.parametrize("missing", ["", ".", "nan", "-9", "?"])
def test_missing_codes_even_throughout_the_first_rows(calls, write, monkeypatch, missing):
    monkeypatch.setattr(layout, "_FIRST_LINES", 5)
    calls[0, :7] = calls[:8, 0] = calls[:8, -1] = np.nan
    path = write("g.csv", render(calls, missing=missing).replace(" ", ","))
    assert_array_equal(read_genotypes(path).to_numpy(), calls)


def test_dosages_in_small_chunks(calls, write, stored, monkeypatch, either_kernel):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 37)
    calls[15:] *= 0.875
    text = render(calls, HEADER).replace(" ", ";").replace(".", ",").replace("\n", ";\r\n")
    store = stored(write("g.csv.gz", gzip.compress(text.encode())))
    assert_array_equal(store.values(np.arange(0, 9)).T, calls)
    assert (store.encoding, store.allele_counts) == (2, True)


def test_an_empty_last_column_without_a_header_is_no_variant(write, caplog):
    assert read_genotypes(write("g.csv", "0,1,\n2,1,\n")).shape == (2, 2)
    assert "column 3 is empty on every line" in caplog.text


def test_plink_raw_gives_alleles(write):
    text = "FID IID PAT MAT SEX PHENOTYPE rs_1_A(/G) rs2_T(/C)\nf a 0 0 1 -9 0 NA\nf b 0 0 2 -9 2 1\n"
    matrix = read_genotypes(write("g.raw", text))
    assert_array_equal(matrix.to_numpy(), [[0, np.nan], [2, 1]])
    assert matrix.variant_ids.tolist() == ["rs_1", "rs2"]
    assert matrix.variants.counted_allele.tolist() == ["A", "T"]
    assert matrix.variants.other_allele.tolist() == ["G", "C"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1\n0 1 2\n0 1 2\n1 1 1\n", "line 1: has 2 fields"),
        ("0 1 2\n0 1 2\n0 1 2 1\n1 1 1\n", "line 3: has 4 fields"),
        ("AG 1 2\n0 1 2\n1 1 1\n", "line 1, column 1: 'AG' is not a number"),
        ("0 1 2\n0 1_0 2\n1 1 1\n", "line 2, column 2: '1_0'"),
        ("CHR SNP a b\n1 rs1 0 1\n", "one row a variant"),
        ("IID a b\nx 0 1\nx 1 1\n", "lines 2 and 3: duplicate sample ID 'x'"),
        ("IID a b\nx 2 1\ny 2 1\nTotal 4 2\n", "line 4: 'Total' is a summary"),
        ("f a 0 0 1 -9 0 1\nf b 0 0 2 -9 2 1\n", "lacks its header"),
        ("IID a b\n", "no rows"),
    ],
)
def test_faults(write, text, message):
    with pytest.raises(InputError, match=message):
        read_genotypes(write("g.txt", text)).to_numpy()
