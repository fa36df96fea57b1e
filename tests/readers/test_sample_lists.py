import gzip
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gxeflow.cohort.ids import SampleIds
from gxeflow.cohort.kinship import break_pairs, read_kinship
from gxeflow.cohort.selection import listed_relatives, listed_samples, with_relatives
from gxeflow.errors import InputError


def ids(iid, fid=None):
    return SampleIds(np.array(iid), None if fid is None else np.array(fid))


SAMPLES = ids(["a", "b", "007", "d", "15"], ["f", "f", "g", "h", "i"])
EVERYONE = np.ones(5, dtype=bool)


def listed(path, samples=SAMPLES):
    warnings = []
    return np.flatnonzero(listed_samples(path, samples, warnings)).tolist(), warnings


def dropped(path, candidates=EVERYONE, cutoff=0.0884):
    warnings = []
    pairs, settings = listed_relatives([path], SAMPLES, warnings), {"relatives": "drop", "kinship_cutoff": cutoff}
    left = with_relatives({}, candidates, pairs, settings).steps["related"]
    return np.flatnonzero(candidates & ~left).tolist(), warnings


@pytest.mark.parametrize(
    "text",
    [
        "a\n007\n",
        "007\r\na\r\n\r\na",
        "eid\na\n007\n",
        "Sample ID\na\n007\n",
        "#IID\na\n007\n",
        "Withdrawn in May\n\na\n# later\n007\n",
        "f a\ng 007\n",
        "f\ta\ng  007\n",
        "0 a\n0 007\n",
        "a a\n007 007\n",
        "#FID\tIID\nf\ta\ng\t007\n",
        "Sample list\nFID IID\nf a\ng 007\n",
        "IID FID\na f\n007 g\n",
        "f a 0 0 1 -9\ng 007 a b 2 -9\n",
        "f\ta 0 0 1 -9\ng\t007 a b 2 -9\n",
        'reason,eid\n"moved, then left",a\n,007\n',
        "eid\treason\na\tmoved away\n007\t\n",
        '"","x"\n"1","a"\n"2","007"\n',
        '"x"\n"1" "a"\n"2" "007"\n',
        ";a;\n;007;\n;;\n",
        "a\n007\n".encode("utf-16"),
        gzip.compress(b"a\n007\n", mtime=0),
    ],
)
def test_forms_of_a_list(text, write):
    assert listed(write("keep.txt", text)) == ([0, 2], [])


@pytest.mark.parametrize("text", ["", "\n \n", "#FID IID\n", "eid\n", gzip.compress(b"", mtime=0)])
def test_an_empty_list_names_nobody(text, write):
    path = write("drop.txt", text)
    assert listed(path) == ([], [f"{path}: lists no samples"])


def test_ids_may_hold_separators_or_look_like_headers(write):
    samples = ids(["mouse 1", "mouse 2", "x,y", "id", "1"])
    assert listed(write("keep.txt", "id\nmouse 2\nx,y\n"), samples) == ([1, 2, 3], [])


def test_families_tell_repeated_iids_apart(write):
    samples = ids(["1", "2", "1"], ["f", "f", "g"])
    assert listed(write("keep.txt", "g 1\n"), samples) == ([2], [])
    with pytest.raises(InputError, match="has no FID column"):
        listed(write("keep.txt", "1\n"), samples)


@pytest.mark.parametrize(("text", "rows", "count"), [("y\na\nz\ny\n", [0], "2 of its 3"), ("y\n", [], "1 of its 1")])
def test_unknown_ids_are_counted(text, rows, count, write):
    path = write("drop.txt", text)
    assert listed(path) == (rows, [f"{path}: {count} IDs are not genotyped, such as 'y' on line 1"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\n7\n", "leading zeros"),
        ("a\n15.0\n", "how a number is written"),
        ("a\nf b\nd\n", "line 2: has 2 fields"),
        ("f a\nb\nh d\n", "line 2: has 1 fields"),
        ("a moved\nb died\n", "column 1, not 2"),
        ("a,b,d\n", "several sample IDs on one line"),
        ("eid,note\na,x\n,y\n", "line 3: the sample ID is empty"),
        ("FID\nf\ng\n", "none of sample IDs"),
        ("eid,sample\na,b\n", "could each be"),
        ('a\n"b\nd\n', "line 2: a quotation mark"),
        ("<html>\n<p>Sign in\n", "web page"),
    ],
)
def test_faults_of_a_list(text, message, write):
    with pytest.raises(InputError, match=f"drop.txt: .*{message}"):
        listed(write("drop.txt", text))


def test_genotypes_need_ids(write):
    with pytest.raises(InputError, match="have no sample IDs"):
        listed(write("keep.txt", "a\n"), None)
    with pytest.raises(InputError, match="have no sample IDs"):
        listed_relatives([write("k.kin0", "ID1 ID2 Kinship\n")], None, [])


@pytest.mark.parametrize(
    "text",
    [
        "ID1 ID2 HetHet IBS0 Kinship\na b 0.1 0 0.25\n007 b 0.1 0 0.2\nd 15 0.1 0 0.0884\n",
        "FID\tID1\tID2\tN_SNP\tZ0\tPhi\tHetHet\tIBS0\tKinship\tError\nf\ta\tb\t9\t1\t0\t0.1\t0\t0.25\t1\n",
        "FID1\tID1\tFID2\tID2\tN_SNP\tHetHet\tIBS0\tKinship\nf\tb\tg\t007\t9\t0.1\t0\t0.2\nf\tb\th\td\t9\t0.1\t0\t0.2\n",
        "#FID1\tIID1\tFID2\tIID2\tNSNP\tHETHET\tIBS0\tKINSHIP\nf\tb\tf\ta\t9\t0.1\t0\t0.25\n",
        "#IID1\tIID2\tNSNP\tHETHET\tIBS0\tKINSHIP\nb\ta\t9\t0.1\t0\t0.25\nd\ta\t9\t0\t0\t-inf\n",
        "#IID1\tIID2\tNSNP\tKINSHIP\nb\ta\t\t0.25\nd\ta\t\t0.01\n",
        "ID1;ID2;Kinship\na;b;0,25\nb;a;0,25\nd;d;0,5\n",
    ],
)
def test_forms_of_a_kinship_table(text, write):
    found, warnings = dropped(write("k.kin0", text))
    is_kings_kin0 = text.startswith("FID1\tID1")  # which leaves the pairs within families to another file
    assert found == [1] and ["KING writes those to its .kin," in line for line in warnings] == [True] * is_kings_kin0


def test_only_close_pairs_of_candidates_count(write):
    path = write("k.dat", "ID1 ID2 Kinship\na b 0.25\nb 007 0.25\nd -1 0.5\nd 15 0.05\n")
    assert dropped(path) == ([1], [f"{path}: 1 of its 6 IDs are not genotyped, such as '-1' on line 4"])
    assert dropped(path, np.arange(5) != 1)[0] == []
    assert dropped(path, cutoff=0.04)[0] == [1, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#IID1\tIID2\tNSNP\tHETHET\tIBS0\tKINSHIP\n", "lists no pairs"),
        ("ID1 ID2 Kinship\na b nan\nb d 0.01\n", "1 pairs have no kinship, such as that on line 2"),
        ("FID ID1 ID2 Kinship\nf a b 0.01\ng 007 c 0.01\n", "only pairs within families"),
    ],
)
def test_gaps_in_a_kinship_table_give_warnings(text, message, write):
    rows, warnings = dropped(write("k.kin", text))
    assert rows == [] and message in warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ID1 ID2 Kinship\nx y 0.25\n", "no sample ID in common"),
        ("ID1 ID2 Kinship\na 7 0.25\n", "leading zeros"),
        ("ID1 ID2 Kinship\na b 0.2\na d 25\n", "line 3: the kinship '25'"),
        ("ID1 ID2 Kinship\na b 0.2\na d high\n", "line 3: the kinship 'high'"),
        ("ID1 ID2 Kinship\na b 0.2\na d\nb d 0.1\n", "line 3: has 2 fields"),
        ("ID1,ID2,Kinship\na,b,NA\na,d,NA\n", "every value is missing"),
        ("IID1 IID2 PI_HAT\na b 0.5\n", "line 1: is not a KING kinship table"),
        ("a b 0.25\n", "line 1: is not a KING kinship table"),
    ],
)
def test_faults_of_a_kinship_table(text, message, write):
    with pytest.raises(InputError, match=f"k.kin0: .*{message}"):
        dropped(write("k.kin0", text))


@pytest.mark.parametrize("seed", range(20))
def test_few_are_dropped_whatever_the_order(seed):
    rng = np.random.default_rng(seed)
    pairs = rng.permutation(list(combinations(range(12), 2)))[: rng.integers(1, 40)]
    is_dropped = break_pairs(*pairs.T, 12)
    assert is_dropped[pairs].any(axis=1).all()
    assert set(pairs[is_dropped[pairs].sum(axis=1) == 1].ravel()) >= set(np.flatnonzero(is_dropped))
    choices = (np.arange(1 << 12)[:, None] >> np.arange(12)) & 1
    assert is_dropped.sum() <= choices[choices[:, pairs].any(axis=2).all(axis=1)].sum(axis=1).min() + 1
    shuffled = rng.permuted(rng.permutation(np.vstack([pairs, pairs[:3]])), axis=1)
    assert_array_equal(break_pairs(*shuffled.T, 12), is_dropped)


def test_kings_two_tables_make_one_list_of_pairs(write):
    within = write("k.kin", "FID ID1 ID2 Kinship\nf b a 0.25\nh d d 0.5\n")
    between, warnings = write("k.kin0", "ID1 ID2 Kinship\na b 0.2\nd a 0.1\nd b -0.1\n"), []
    pairs = listed_relatives([within, between, write("none.kin0", "ID1 ID2 Kinship\n")], SAMPLES, warnings).above(0.05)
    found = zip(SAMPLES.iid[pairs.first], SAMPLES.iid[pairs.second], pairs.kinship, strict=True)
    assert list(found) == [("a", "b", 0.25), ("a", "d", 0.1)] and not warnings


@pytest.mark.parametrize("text", ["i.s\tj.s\tkin\na\tb\t2.5e-01\n", 'i\tj\tkin\n{"s":"a"}\t{"s":"b"}\t0.25\n'])
def test_hails_kinship_tables_are_read(tmp_path, text):
    (tmp_path / "pairs.tsv").write_text(text)
    found = read_kinship(tmp_path / "pairs.tsv", [])
    assert (found.iid, found.kinship.tolist()) == (["a", "b"], [0.25])
