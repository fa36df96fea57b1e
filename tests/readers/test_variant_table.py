import gzip
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest

from gxeflow.errors import InputError
from gxeflow.genotypes.variant_table import annotate, read_variant_table
from gxeflow.genotypes.variants import Variants, generated_ids

BIM = "chr1\trs1\t0\t100000\tA\tG\n23\trs2\t0\t7\tCT\tC\n"
PVAR = "#CHROM\tPOS\tID\tREF\tALT\n1\t100000\trs1\tG\tA\nX\t7\trs2\tC\tCT\n"
EXPECTED = [["rs1", "rs2"], ["1", "X"], [100000, 7], ["A", "CT"], ["G", "C"]]
TABLE = "id chr pos a1 a2\nrs1 1 10 A G\nrs2 1 20 C T\nrs3 2 30 G T\n"
FIRST, SECOND = Path("first.RData"), Path("second.txt")


def lists(variants):
    return [None if values is None else values.tolist() for values in astuple(variants.with_letters(22))[:5]]


def named(ids, counted=None, other=None):
    return Variants(np.array(ids), None, None, *(alleles and np.array(alleles) for alleles in (counted, other)))


def unnamed(path, count):
    return Variants(generated_ids(path, count))


@pytest.fixture
def annotated(write):
    def annotated(own, text=TABLE):
        path = write("v.txt", text)
        return [lists(variants) for variants in annotate(own, read_variant_table(path), path).values()]

    return annotated


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("v.bim", BIM),
        ("v.bim.gz", gzip.compress(BIM.encode(), mtime=0)),
        ("v.bim", "CHR SNP CM BP A1 A2\n" + BIM),
        ("v.pvar", BIM),
        ("v.pvar", PVAR),
        ("v.pvar", '##INFO=<ID=X,Description="a, b">\n' * 500 + PVAR),
        ("v.csv", '"","SNP","Chr","BP","Allele1","Allele2"\n"1","rs1",1.0,1e+05,"a","g"\n"2","rs2",23,7,"ct","c"\n'),
        ("v.csv", "Build 38\n\nrsid;chromosome;position;other allele;effect allele\nrs1;1;100000;G;A\nrs2;X;7;C;CT\n"),
        ("v.txt", "#CHROM POS ID REF ALT A1\n1 100000 rs1 A G A\nX 7 rs2 C CT CT\n"),
        ("v.txt", "CHR SNP (C)M POS COUNTED ALT\n1 rs1 0 100000 A G\nX rs2 0 7 CT C\n"),
    ],
)
def test_forms_of_a_table(name, text, write):
    assert lists(read_variant_table(write(name, text))) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BIM, "line 1: is not a .bim"),
        ("id chr cm\nrs1 1 0.5\n", "line 1: .*column for the position"),
        ("chr pos bp\n1 2 3\n", "'pos' and 'bp' mean the same"),
        ("chr pos\n", "no rows"),
        ("chr pos\n1 5\nNA 6\n", "line 3: the chromosome is missing"),
        *((f"chr pos\n1 5\n1 {text}\n", "line 3: the position") for text in ("NA", "1.5", "2.000", "1.23E+08")),
        ("chr pos a1 ref\n1 5 A A\n", "line 2: both alleles"),
        (PVAR + "1\t9\trs3\n", "line 4: has 3 fields"),
    ],
)
def test_faults_of_a_table(text, message, write):
    with pytest.raises(InputError, match=f"v.txt: .*{message}"):
        read_variant_table(write("v.txt", text))


@pytest.mark.parametrize("texts", [("752,566", "1,200,000"), ("752.566", "1.200.000"), ("7.52566E+05", "1.2e+06")])
def test_spellings_of_positions(texts, write):
    path = write("v.txt", "chr\tpos\n" + "".join(f"1\t{text}\n" for text in texts))
    assert read_variant_table(path).position.tolist() == [752566, 1200000]


def test_names_are_matched_by_id(annotated):
    assert annotated({FIRST: named(["rs3", "rs1"])}) == [[["rs3", "rs1"], ["2", "1"], [30, 10], ["G", "A"], ["T", "G"]]]


@pytest.mark.parametrize("first", [unnamed(FIRST, 2), named(["V1", "V2"]), named(["0", "1"]), named(["rs1", "rs2"])])
def test_files_without_names_are_matched_by_order(first, annotated):
    assert annotated({FIRST: first, SECOND: unnamed(SECOND, 1)}) == [
        [["rs1", "rs2"], ["1", "1"], [10, 20], ["A", "C"], ["G", "T"]],
        [["rs3"], ["2"], [30], ["G"], ["T"]],
    ]


def test_generated_ids_stay_where_the_table_has_none(annotated):
    own = {FIRST: unnamed(FIRST, 2)}
    assert annotated(own, "chr pos\n1 5\n2 6\n") == [[["first_1", "first_2"], ["1", "2"], [5, 6], None, None]]
    assert annotated(own, "chr pos id\n1 5 .\n2 6 rs2\n")[0][0] == ["first_1", "rs2"]


def test_repeated_ids_are_settled_by_an_identical_order(annotated):
    assert annotated({FIRST: named(["a", "a"])}, "id chr pos\na 1 5\na 1 6\n")[0][2] == [5, 6]


@pytest.mark.parametrize("own", [named(["rs1", "rs2"], ["G", "C"]), named(["rs1_G", "rs2_C"])])
def test_a_stated_allele_is_kept(own, annotated):
    assert annotated({FIRST: own}) == [[["rs1", "rs2"], ["1", "1"], [10, 20], ["G", "C"], ["A", "T"]]]


@pytest.mark.parametrize(
    ("own", "text", "message"),
    [
        (named(["x", "y", "z"]), TABLE, "lacks 3 of the 3 variants of first.RData, such as 'x'"),
        (named(["rs1", "y", "rs3"]), TABLE, "lacks 1 of the 3"),
        (named(["rs1"]), "chr pos\n1 5\n", "needs a column named ID"),
        (unnamed(FIRST, 2), TABLE, "has 3 variants, but first.RData has 2"),
        (named(["rs1"]), TABLE + "rs1 3 5 A C\n", "variant 'rs1': is listed more than once"),
        (named(["rs1", "rs1"]), TABLE, "variant 'rs1': is listed once"),
        (named(["rs1"], ["T"]), TABLE, "variant 'rs1': has the alleles A and G, but first.RData counts T"),
        (named(["rs1"], ["A"], ["C"]), TABLE, "counts A against C"),
        (named(["rs3"]), PVAR + "2\t9\trs3\tA\tC,T\n", "variant 'rs3': has several alternate alleles"),
    ],
)
def test_faults_of_matching(own, text, message, annotated):
    with pytest.raises(InputError, match=f"v.txt: .*{message}"):
        annotated({FIRST: own}, text)
