"""Inputs that could be taken for something else in silence, each with its right reading."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from imputed_files import plink2
from joined_tables import load_cohort
from numpy.testing import assert_array_equal

from gxeflow import InputError, TableOptions, read_genotypes, read_table
from gxeflow.cohort.ids import SampleIds
from gxeflow.cohort.missing_codes import evident_codes, means_no_answer
from gxeflow.cohort.selection import listed_samples
from gxeflow.cohort.variables import PROVING_SAMPLES, are_plainly_independent, independent_columns
from gxeflow.genotypes.formats import Description

RNG = np.random.default_rng(0)
AGES, FLAGS, DAYS = RNG.integers(18, 90, 1000), RNG.integers(0, 2, 1000), RNG.integers(0, 8, 1000)
TREES = [f"{plot}{side}{tree}" for plot in (10, 11) for side in "EN" for tree in (1, 2, 3)]


@pytest.fixture
def joined(write):
    def joined(ids, text, fid=None, **options):
        samples = SampleIds(np.array(ids), None if fid is None else np.array(fid))
        return load_cohort(
            {Path("g"): Description(len(ids), 1, samples)}, [write("t.csv", text)], ["x"], TableOptions(**options)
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


def animals(first=0):
    """A frame with the IDs 1 to 40, in a column of no usual name, and with row numbers from `first`."""
    return pd.DataFrame({"animal": range(1, 41), "x": np.arange(40) + 0.5}, range(first, first + 40))


NUMBERS = list(map(str, range(1, 41)))
REORDERINGS = {
    "shuffled": lambda frame: frame.sample(frac=1, random_state=1),
    "filtered": lambda frame: frame[frame.animal % 7 != 3],
    "renumbered": lambda frame: frame.sample(frac=1, random_state=1).set_axis(frame.index),
    "with a stray row": lambda frame: frame[::-1].reindex(["-", *frame.index[::-1]]).astype({"animal": "Int64"}),
    "sorted by ID": lambda frame: frame.set_axis(frame.index[::-1]),
}


@pytest.mark.parametrize("header", ["", "Unnamed: 0", "index", "X", "row_id", "id"])
@pytest.mark.parametrize("first", [0, 1])
def test_row_numbers_are_not_taken_for_ids(joined, header, first):
    for change in REORDERINGS.values():
        frame = change(animals(first))
        text = frame.to_csv(index_label=header, na_rep="-")
        expected = animals().x.where(animals().animal.isin(frame.animal))
        assert_array_equal(joined(NUMBERS, text, id_column="animal").columns["x"].values, expected)
        try:
            assert_array_equal(joined(NUMBERS, text).columns["x"].values, expected)
        except InputError as error:
            assert "set `tables.id_column` to 'animal'" in str(error)


@pytest.mark.parametrize(("counter", "name"), [("Entry", "record_id"), ("rn", "line"), ("ID", "line")])
def test_a_count_of_the_rows_does_not_outweigh_the_ids_whatever_their_names(joined, counter, name):
    frame = REORDERINGS["renumbered"](animals(1)).rename(columns={"animal": name})
    with pytest.raises(InputError, match=f"set `tables.id_column` .*to '{name}'"):
        joined(NUMBERS, frame.to_csv(index_label=counter))


@pytest.mark.parametrize("first", [0, 1])
def test_row_names_alone_are_ids_only_if_row_numbers_would_not_match_as_well(joined, write, first):
    frame = REORDERINGS["shuffled"](animals(first)[["x"]])
    with pytest.raises(InputError, match=r"may count the rows and not be sample IDs; set `tables\.id_column`"):
        joined(NUMBERS, frame.to_csv())
    assert read_table(write("t.csv", frame.to_csv())).index.name is None
    for ids, options in ((range(first, first + 40), {"id_column": "row.names"}), (range(first, 120, 3), {})):
        text = frame.set_axis([ids[row - first] for row in frame.index]).to_csv()
        assert_array_equal(joined(list(map(str, ids)), text, **options).columns["x"].values, animals().x)


@pytest.mark.parametrize(
    "text",
    [
        animals().to_csv(),
        animals()[["x"]].to_csv(),
        animals().rename(columns={"animal": "ID"}).assign(rank=range(40, 0, -1)).to_csv(index=False),
        REORDERINGS["shuffled"](animals()).rename(columns={"animal": "ID"}).to_csv(),
        REORDERINGS["renumbered"](animals(1)).rename(columns={"animal": "ID"}).to_csv(index_label="S.No"),
    ],
    ids=["IDs in order", "no IDs", "a ranking", "named IDs", "serial numbers"],
)
def test_row_numbers_that_contradict_nothing_are_passed_over(joined, text):
    assert_array_equal(joined(NUMBERS, text).columns["x"].values, animals().x)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ID,x\na,1402.9\nb,14", [1402.9, np.nan]),
        ("ID,x\na,1402.9\nb,-", [1402.9, np.nan]),
        ("ID,x\na,north\nb,nor", [0, np.nan]),
        ("x,ID\n1,a\n2,bc\n3,bd\n4,b", [1, np.nan]),
        ("ID,x\na,1402.9\nb,14\n", [1402.9, 14]),
        ("ID,x\na,1402.9\nb,1397.2", [1402.9, 1397.2]),
        ("ID,x\na,0\nb,1", [0, 1]),
        ("ID,x,y\na,1402.9,0.25\nb,14,0", [1402.9, 14]),
        ("ID,x\na,1402.9\nc,1397.2\nb,14", [1402.9, 14]),
    ],
)
def test_a_last_cell_that_looks_cut_is_missing(joined, text, expected):
    cohort = joined(list("abc"), text)
    assert_array_equal(cohort.columns["x"].values[:2], expected)
    assert any("cut short" in line for line in cohort.warnings) == np.isnan(expected[1])


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        *((AGES, [code]) for code in (7777, 888, 999.9, 9998, 1000, 32767, 255, -1, -8, -313)),
        (AGES, [-8, 777, 888]),
        (FLAGS, [9]),
        (FLAGS, [99]),
        (FLAGS + 1, [8, 9]),
        (DAYS, [-2, -1]),
        (DAYS, [-3, -2, -1]),
        (DAYS % 5 + 1, [7, 8, 9]),
        (AGES % 30 + 40, [77, 88, 99]),
        (AGES, range(-9, 0)),
        (np.r_[AGES, 300], [7777]),
        (RNG.lognormal(size=1000).round(2), [-3, -1]),
        (RNG.lognormal(size=1000).round(2), [999]),
        (RNG.standard_normal(1000), [-99, 99]),
    ],
)
def test_a_code_for_missing_is_found(values, codes):
    assert evident_codes(np.r_[values, np.repeat(codes, 20), np.nan]) == list(codes)


@pytest.mark.parametrize("size", [60, 3000])
def test_ordinary_columns_have_no_codes(size):
    for rng in map(np.random.default_rng, range(5)):
        skewed, is_user = rng.lognormal(0, 1, size), rng.random(size) < 0.3
        ladders = (
            [0, 99],
            [-1, 0, 1],
            [-2, -1, 0, 1, 2, 3],
            [0, 1, 2, 4, 8],
            [0, 5, 10, 20, 40, 80],
            [0, 1, 10, 100, 1000],
        )
        for values in (
            *(rng.choice(ladder, size) for ladder in ladders),
            *(np.r_[AGES, 300], AGES**2, AGES + 1920, rng.integers(1, 6, size), rng.integers(0, 100, size)),
            *(skewed**2, skewed.round(1), (skewed * 150).round().clip(0, 999), (skewed * 10).round().clip(0, 99)),
            *(rng.poisson(2, size), rng.negative_binomial(1, 0.3, size), rng.standard_t(3, size).round(1)),
            *(is_user * rng.exponential(20, size).round(), ~is_user * rng.normal(500, 20, size).round()),
            rng.normal(4, 3, size).round(),
        ):
            assert evident_codes(values.astype(float)) == []


def test_an_answer_is_not_taken_for_the_lack_of_one():
    lacking = "Refused", "Declined", "Don't know", "Missing", "Missing info", "Valid skip", "Skipped", "Not applicable"
    answers = "Rapid decline", "Missing teeth", "Never skip", "Skips breakfast", "Not applied", "Unknown primary"
    assert all(map(means_no_answer, lacking)) and not any(map(means_no_answer, answers))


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
    table = write("t.csv", "IID,SID,x\na,tumour,3\nb,blood,2\na,blood,1\n")
    assert load_cohort(described, [table], ["x"], TableOptions()).columns["x"].values.tolist() == [1, 3, 2]
    with pytest.raises(InputError, match=r"line 3: 'a' has several samples in .*; add a column SID"):
        load_cohort(described, [write("t.csv", "IID,x\nb,2\na,1\n")], ["x"], TableOptions())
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


@pytest.mark.parametrize("seed", range(12))
def test_a_few_samples_never_pass_a_redundant_column(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.standard_normal((3 * PROVING_SAMPLES, 4)) * 10.0 ** rng.integers(-3, 4, 4)
    assert are_plainly_independent(matrix[:, :2], matrix[:, 2:])
    if seed % 2:
        matrix[1, [1, 3]] = 1e11  # in a sample that is passed over
    else:
        matrix[:, 3] = matrix[:, :3] @ rng.standard_normal(3) + 5
    assert not are_plainly_independent(matrix) and independent_columns(matrix) == [0, 1, 2]
