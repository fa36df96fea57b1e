"""What a file merely declares must allocate nothing, and no damage may give a traceback."""

import gzip
import struct
import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pytest

from gxeflow import read_genotypes, read_table
from gxeflow.cohort.ids import SampleIds
from gxeflow.cohort.kinship import read_kinship
from gxeflow.cohort.selection import listed_samples
from gxeflow.errors import InputError
from gxeflow.files.text import layout
from gxeflow.genotypes.variant_table import read_variant_table

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def assert_refused_cheaply(path, message):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            read_genotypes(path).to_numpy()
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("shape", "chunks", "message"),
    [((10**9, 10), True, "the limit is 100,000,000"), ((10**6, 10**6), True, "no value was written")],
)
def test_an_hdf5_matrix_that_is_only_declared(tmp_path, shape, chunks, message):
    with h5py.File(tmp_path / "g.h5", "w") as file:
        file.create_dataset("X", shape, "f4", chunks=chunks)
    assert_refused_cheaply(tmp_path / "g.h5", message)


def test_an_r_list_or_matrix_that_is_only_declared(r, write):
    assert_refused_cheaply(write("a.rds", r.rds(struct.pack(">ii", 19, 2**31 - 1))), "declares 2,147,483,647 members")
    sequence = r.sequence(2**32)[: -len(r.NULL)] + r.pairs({"dim": r.vector(np.array([2**30, 4]))})
    assert_refused_cheaply(write("b.rds", r.rds(sequence)), "the limit is 100,000,000")


def test_a_line_of_too_many_fields(write, monkeypatch):
    monkeypatch.setattr(layout, "MAX_FIELDS", 1000)
    assert_refused_cheaply(write("g.csv.gz", gzip.compress(b"0,1\n" + b"," * 2000)), "line 2: has more fields")


def test_zstd(r, calls, tmp_path, write):
    path = r.save(tmp_path / "g.RData", zstd.compress, g=r.matrix(calls))
    np.testing.assert_array_equal(read_genotypes(path).to_numpy(), calls)
    packed = zstd.compress(b"IID x\na 1\nb 2\n")
    assert read_table(write("t.txt.zst", packed)).x.tolist() == [1, 2]
    for damaged, message in ((packed[:-3], "truncated"), (packed[:4] + b"\xff" * 20, "damaged")):
        with pytest.raises(InputError, match=message):
            read_table(write("t.txt.zst", damaged))


def test_damage_to_a_bed_and_its_lists(calls, write_bed, fuzz):
    bed = write_bed(calls[:5, :3])
    for suffix in (".bed", ".bim", ".fam"):
        fuzz(bed.with_suffix(suffix), lambda _: (matrix := read_genotypes(bed), matrix.to_numpy(), matrix.variants))


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("FID IID\nf a\ng b\n", lambda path: listed_samples(path, SampleIds(np.array(["a", "b"])), [])),
        ("ID1\tID2\tKinship\na\tb\t0.25\na\tc\t-0.01\n", lambda path: read_kinship(path, [])),
        ("id,chr,pos,a1,a2\nrs1,1,100,A,C\nrs2,X,2e+05,G,T\n", read_variant_table),
        ("##x\n#CHROM\tPOS\tID\tREF\tALT\n1\t5\trs1\tA\tC\n", read_variant_table),
        ("FID IID PAT MAT SEX PHENOTYPE a_A b_C\nf a 0 0 1 -9 0 NA\n", lambda path: read_genotypes(path).variants),
    ],
    ids=["list", "kinship", "variants", "pvar", "raw"],
)
def test_damage_to_other_text(write, fuzz, text, read):
    fuzz(write("t.txt", text), read)


def test_importing_the_package_loads_no_library():
    code = "import sys, gxeflow; assert not {'numpy', 'torch'} & set(sys.modules); gxeflow.read_table; "
    code += "gxeflow.read_genotypes; assert 'torch' not in sys.modules and not hasattr(gxeflow, 'nothing')"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
