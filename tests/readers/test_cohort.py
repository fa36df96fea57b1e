from pathlib import Path

import numpy as np
import pytest
from joined_tables import load_cohort
from numpy.testing import assert_array_equal

from gxeflow.cohort.ids import SampleIds
from gxeflow.cohort.tables import TableOptions
from gxeflow.errors import InputError
from gxeflow.genotypes.formats import Description


def genotyped(samples):
    """From a count, or from IDs such as `a b` or `family/a family/b`."""
    if isinstance(samples, int):
        return Description(samples, 1)
    fid, _, iid = map(np.array, zip(*(name.rpartition("/") for name in samples.split()), strict=True))
    return Description(len(iid), 1, SampleIds(iid, fid if "/" in samples else None))


@pytest.fixture
def load(write):
    def load(files, *tables, names=("x",), **options):
        files = files if isinstance(files, list) else [files]
        genotypes = {Path(f"g{index}"): genotyped(samples) for index, samples in enumerate(files)}
        paths = [write(f"t{index}.txt", text) for index, text in enumerate(tables)]
        return load_cohort(genotypes, paths, names, TableOptions(**options))

    return load


@pytest.mark.parametrize("seed", range(4))
def test_order_strangers_and_unused_columns_change_nothing(load, seed):
    rows = ["007,1,west,<1", "7,2,east,Inf", "b,-9,west,3", "stranger,oops,north,4", "07,-50,south,5"]
    text = "\n".join(["IID,x,site,unused", *np.random.default_rng(seed).permutation(rows)])
    cohort = load("7 absent 007 b", text, names=["site", "x"])
    assert_array_equal(cohort.columns["x"].values, [2, np.nan, 1, np.nan])
    assert_array_equal(cohort.columns["site"].values, [0, np.nan, 1, 1])
    assert (cohort.columns["site"].levels, cohort.columns["x"].levels) == (("east", "west"), None)
    assert cohort.in_tables.tolist() == [True, False, True, True]


def test_tables_join_on_id(load):
    cohort = load("a b c", "ID x age\nb 2 1\na 1 1\n", "eid,y,age\nc,30,1\na,10,1\n", names=["x", "y"])
    assert_array_equal([cohort.columns[name].values for name in "xy"], [[1, 2, np.nan], [10, np.nan, 30]])
    assert cohort.columns["y"].file.name == "t1.txt"
    assert cohort.in_tables.all()


def test_genotype_files_join_on_id_and_report_the_loss(load):
    cohort = load(["a b c d", "e d a c"], "ID x\na 1\nb 2\nc 3\nd 4\n")
    assert (cohort.samples.iid.tolist(), cohort.n_samples, cohort.n_in_any_file) == (["a", "c", "d"], 3, 5)
    assert [rows.tolist() for rows in cohort.rows.values()] == [[0, 2, 3], [2, 3, 1]]
    assert cohort.columns["x"].values.tolist() == [1, 3, 4]
    assert "only 3 of 5 samples" in cohort.warnings[0]


@pytest.mark.parametrize(
    ("samples", "table", "expected"),
    [
        ("f/1 g/1 g/2", "FID IID x\ng 1 5\nf 1 4\ng 2 6\n", [4, 5, 6]),
        ("0/a 0/b", "FID IID x\nb b 2\na a 1\n", [1, 2]),
        ("f/a g/b", "IID x\nb 2\na 1\n", [1, 2]),
        ("f/1 g/2", "FID IID x\nf 1 1\nh 2 2\n", [1, np.nan]),
        ("a b", "x y\n1 0\n2 0\n", [1, 2]),
        (2, "IID x\nb 1\na 2\n", [1, 2]),
        (3, "x,y\n1,0\n,\n2,0\n,\n", [1, np.nan, 2]),
        (2, "x,y\n1,0\n,\n2,0\n,\n", [1, 2]),
        (3, "x\n1\n2\n\n", [1, 2, np.nan]),
    ],
)
def test_matching(load, samples, table, expected):
    assert_array_equal(load(samples, table).columns["x"].values, expected)


def test_without_genotype_ids_later_tables_follow_the_first(load):
    cohort = load(2, "ID x\nb 1\na 2\n", "ID y\na 20\nb 10\n", names=["x", "y"])
    assert (cohort.samples, cohort.columns["y"].values.tolist()) == (None, [10, 20])
    assert "by row order" in cohort.warnings[0]


def test_ids_under_an_unknown_name_are_not_matched_by_row_order(load):
    table = "animal x\nb 2\na 1\n"
    assert load("a b", table).columns["x"].values.tolist() == [1, 2]
    assert load("a b", table, id_column="animal").columns["x"].values.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("samples", "tables", "message"),
    [
        ("a b c d", ["ID x\ne 1\nf 2\ng 3\nh 4\n"], "in common.*'e', 'f', 'g';.*'a', 'b', 'c'$"),
        ("08 09 10 11", ["ID x\n8 1\n9 2\n10 3\n11 4\n"], "2 sample IDs.*leading zeros"),
        ("8 9", ["ID x\n8.0 1\n9.0 2\n"], "how a number is written"),
        ("a b", ["ID x\na 1\nb 2\n\na 3\n"], "lines 2 and 5: duplicate sample ID 'a'"),
        ("f/1 g/1", ["IID x\n1 1\n"], "no FID column"),
        (["a b c d", "a e f g"], ["ID x\na 1\n"], "only 1 of 7 samples.*Over half"),
        (["a b", "b a", 2], ["ID x\na 1\n"], "g2: has no sample IDs"),
        ([2, 3], ["x\n1\n2\n"], "g1: has 3 rows, but g0 has 2"),
        (3, ["x\n1\n2\n"], "has 2 rows, but g0 has 3"),
        ("a", ["ID X\na 1\n"], "no column is named 'x'; did you mean 'X'"),
        ("a", ["ID x\na 1\n", "ID x\na 1\n"], r"t1\.txt: the column 'x' is also in .*t0\.txt"),
        (40, ["x,y\n" + "".join(f"{n} kg,1\n" for n in range(40))], "40 different texts such as '0 kg'"),
    ],
)
def test_faults(load, samples, tables, message):
    with pytest.raises(InputError, match=message):
        load(samples, *tables)


def test_near_misses_are_warned_of(load):
    warnings = "\n".join(load("a b 100000", "ID x\na north\nb north\n1e+05 south\nTotal 3\n").warnings)
    assert "line 5: 'Total' is taken for a summary" in warnings
    assert "'1e+05' and '100000'" in warnings
