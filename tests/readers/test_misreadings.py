"""Inputs that could be taken for something else in silence, each with its right reading."""

import re
from pathlib import Path

import numpy as np
import pytest
from imputed_files import plink2
from numpy.testing import assert_array_equal

from gxeflow import InputError, TableOptions, read_genotypes, read_table
from gxeflow.cohort.ids import SampleIds
from gxeflow.cohort.join import load_cohort
from gxeflow.cohort.missing_codes import doubtful_values
from gxeflow.cohort.selection import listed_samples
from gxeflow.cohort.variables import independent_columns
from gxeflow.genotypes.formats import Description

RNG = np.random.default_rng(0)
AGES, FLAGS, DAYS = RNG.integers(18, 90, 1000), RNG.integers(0, 2, 1000), RNG.integers(0, 8, 1000)
TREES = [f"{plot}{side}{tree}" for plot in (10, 11) for side in "EN" for tree in (1, 2, 3)]


@pytest.fixture
def joined(write):
    def joined(ids, text, fid=None):
        samples = SampleIds(np.array(ids), None if fid is None else np.array(fid))
        return load_cohort(
            {Path("g"): Description(len(ids), 1, samples)}, [write("t.csv", text)], ["x"], TableOptions()
        )

    return joined


@pytest.mark.parametrize("ids", [TREES, [name for name in TREES if "E" in name], ["1.1", "1.2", "2.1", "2.10"]])
@pytest.mark.parametrize(("header", "form"), [("FID,x", "{0},{1}"), ("x,plot,tag", "{1},7,{0}")])
def test_any_column_that_holds_the_ids_is_matched_by(joined, ids, header, form):
    rows = [form.format(name, number) for number, name in enumerate(ids)]
    cohort = joined(ids, "\n".join([header, *reversed(rows), ""]))
    assert cohort.columns["x"].values.tolist() == list(range(len(ids)))
    assert "which holds them, is used" in cohort.warnings[0]


@pytest.mark.parametrize(
    ("ids", "fid", "text", "column"),
    [
        ("1 2 3", None, "rank,x\n2,5\n3,6\n1,7\n", "rank"),
        ("a b c", None, "one,two,x\nb,c,5\nc,a,6\na,b,7\n", "one"),
        ("a b c", "f g h", "family,x\ng,5\nh,6\nf,7\n", "family"),
        ("a b c", "f g h", "name,x\ng_b,5\nh_c,6\nf_a,7\n", "name"),
        ("008 009 010", None, "tag,x\n9,5\n10,6\n8,7\n", "tag"),
        ("00A1 00A2 00A3", None, "who,x\nA2,5\nA3,6\nA1,7\n", "who"),
        ("S1 S2 S3", None, "who,x\ns2,5\ns3,6\ns1,7\n", "who"),
        ("a_a b_b c_c", None, "who,x\nb,5\nc,6\na,7\n", "who"),
        ("a b c d", "f f g g", "FID,x\ng,5\nf,6\nf,7\ng,8\n", "FID"),
        ("a b c", None, "ID,chip,x\nu,b,5\nv,c,6\nw,a,7\n", "chip"),
    ],
)
def test_row_order_is_not_taken_while_a_column_contradicts_it(joined, ids, fid, text, column):
    with pytest.raises(InputError, match=f"{column!r} seems to hold them; set `tables.id_column`"):
        joined(ids.split(), text, fid and fid.split())


def test_a_column_of_parents_is_not_taken_for_the_ids(joined):
    cohort = joined(list("abcdef"), "sire,x\n" + "".join(f"{sire},{row}\n" for row, sire in enumerate("ffeeff")))
    assert cohort.columns["x"].values.tolist() == list(range(6))


@pytest.mark.parametrize(
    ("text", "is_cut"), [("a,1402.9\nb,14", True), ("a,1\nb,2\n", False), ("a,1\nb,2\nc,3", False)]
)
def test_a_table_that_may_be_cut_in_its_last_cell(joined, text, is_cut):
    assert (
        any(
            "cut short inside the last cell of line 3" in line for line in joined(list("abc"), f"ID,x\n{text}").warnings
        )
        == is_cut
    )


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        *((AGES, [code]) for code in (7777, 888, 999.9, -8, -313)),
        (AGES, [-8, 777, 888]),
        (FLAGS, [99]),
        (FLAGS + 1, [8, 9]),
        (DAYS, [-2, -1]),
        (DAYS, [-3, -2, -1]),
        (DAYS % 5 + 1, [7, 8, 9]),
        (AGES % 30 + 40, [77, 88, 99]),
        (AGES, range(-9, 0)),
        (RNG.lognormal(size=1000).round(2), [-3, -1]),
    ],
)
def test_a_repeated_value_far_from_the_rest_is_named(values, codes):
    said = doubtful_values(np.r_[values, np.repeat(codes, 20), np.nan])
    assert said.partition(" lie")[0].replace(" and", ",") == ", ".join(map(str, codes))


@pytest.mark.parametrize(
    "values",
    [
        *(AGES, FLAGS, DAYS - 3, 99 * FLAGS, RNG.integers(-2, 3, 1000), np.r_[AGES, 300]),
        *(RNG.lognormal(0, 2, 5000), RNG.poisson(2, 5000), RNG.standard_t(3, 5000).round(1)),
        FLAGS * RNG.exponential(20, 1000).round(),
    ],
)
def test_ordinary_columns_are_not_doubted(values):
    assert doubtful_values(values.astype(float)) is None


def test_the_codes_of_stata_sas_and_excel_are_missing(write, caplog):
    frame = read_table(write("t.csv", "ID,x,smokes\na,.a,.B\nb,#NULL!,#NULL!\nc,#DIV/0!,._\nd,4,yes\ne,5,no\n"))
    assert_array_equal(frame.x, [np.nan, np.nan, np.nan, 4, 5])
    assert frame.smokes.cat.categories.tolist() == ["no", "yes"] and "line 4: the spreadsheet's error" in caplog.text


@pytest.mark.parametrize(
    "bim", ["1 a 5 A G\n1 b -7 C T\n2 c 9 G A\n", "1 a 0 5 A G x\n1 b 0 -7 C T x\n2 c 0 9 G A x\n"]
)
@pytest.mark.parametrize("phenotypes", [" -9", " -9 1.5"])
def test_lists_are_read_as_plink_2_reads_them(write_bed, write, calls, tmp_path, bim, phenotypes):
    path = write_bed(calls[:, :3], bim=bim)
    write("g.fam", "".join(f"f s{row} 0 0 1{phenotypes}\n" for row in range(len(calls))))
    ours = read_genotypes(path)
    assert ours.variant_ids.tolist() == ["a", "c"]
    plink2(tmp_path, "--bfile g --make-bed --out theirs")
    theirs = read_genotypes(tmp_path / "theirs.bed")
    assert repr(ours.variants) == repr(theirs.variants) and ours.sample_ids.tolist() == theirs.sample_ids.tolist()
    assert_array_equal(ours.to_numpy(), theirs.to_numpy())


def test_a_bim_that_lacks_an_allele_is_not_taken_for_one_without_centimorgans(write_bed, calls):
    with pytest.raises(InputError, match="line 1: has 5 fields, and the number 500 where the first allele"):
        read_genotypes(write_bed(calls[:, :1], bim="1 a 0 500 A\n"))


def test_samples_told_apart_by_sid(write_bed, write, calls, tmp_path):
    write_bed(calls[:3]).rename(path := tmp_path / "g.pgen")
    write("g.psam", "#IID\tSID\na\tblood\na\ttumour\nb\tblood\n")
    described = {path: read_genotypes(path).files[path].description}
    for text, expected in {
        "IID,x\nb,2\na,1\n": [1, 1, 2],
        "IID,SID,x\na,tumour,3\nb,blood,2\na,blood,1\n": [1, 3, 2],
    }.items():
        assert (
            load_cohort(described, [write("t.csv", text)], ["x"], TableOptions()).columns["x"].values.tolist()
            == expected
        )
    assert listed_samples(write("drop.txt", "a\n"), described[path].samples, []).tolist() == [True, True, False]


def vcf(version, key, values):
    kinds = '##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n##FORMAT=<ID=GP,Number=G,Type=Float,Description="">'
    names = "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b"
    return f"##fileformat=VCFv{version}\n{kinds}\n" + f"{names}\n1 5 v G A . . . {key} {values}\n".replace(" ", "\t")


@pytest.mark.parametrize(
    ("version", "key", "values", "expected"),
    [
        ("4.2", "GT", "0/1 0/x", "g.vcf: line 5: '0/x' is not a call"),
        ("4.4", "GT", "|0|1 /1/1", "line 5: '|0|1' is not a call; VCF 4.4's leading"),
        ("4.2", "GP", "0,1,0 0,0,1", [1, 2]),
        ("4.2", "GP", "0,30,200 40,0,40", "GP of sample 'a' does not add up to 1"),
    ],
)
def test_a_vcf_gives_its_values_or_a_message(write, version, key, values, expected):
    path = write("g.vcf", vcf(version, key, values))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=re.escape(expected)):
            read_genotypes(path).to_numpy()
    else:
        assert read_genotypes(path).to_numpy()[:, 0].tolist() == expected


def test_redundant_columns_are_found_across_panels():
    matrix = RNG.standard_normal((600, 300))
    matrix[:, 5], matrix[:, 128] = 3, matrix[:, 0] - matrix[:, 127]
    matrix[:, 290] = matrix[:, :280].sum(1)
    assert independent_columns(matrix) == [column for column in range(300) if column not in (5, 128, 290)]
