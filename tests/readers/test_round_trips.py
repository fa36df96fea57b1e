"""Whatever is written, in any of the ways that a format allows, is read back. Each seed draws one such file."""

import bz2
import csv
import gzip
import io
import lzma

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

from gxeflow import read_genotypes, read_table
from gxeflow.cohort.ids import SampleIds
from gxeflow.cohort.kinship import read_kinship
from gxeflow.cohort.selection import listed_samples
from gxeflow.files import rdata
from gxeflow.files.text import lines
from gxeflow.genotypes.formats.companions import read_oxford_samples, read_psam
from gxeflow.genotypes.variant_table import read_variant_table
from gxeflow.gpuls.inputs import bare_text_matrix

pytestmark = pytest.mark.parametrize("seed", range(12))


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.n, self.m = self.rng.integers(3, 30, 2).tolist()

    def one_of(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def names(self, count):
        """Distinct IDs of one style: with leading zeros, whole numbers, or with marks and accents."""
        form = self.one_of("{:05}", "{}", "s{}", "é-{}/b", "A.{}_x", "x" * 70 + "{}")
        return [form.format(number) for number in (self.rng.permutation(count) * 13 + 10).tolist()]

    def calls(self):
        return self.rng.choice([0, 1, 2, np.nan], (self.n, self.m))

    def text(self, rows, separators=(" ", "\t", " \t ")):
        separator, end = self.one_of(*separators), self.one_of("\n", "\r\n")
        return end.join(separator.join(map(str, row)) for row in rows) + self.one_of("", end, 2 * end)

    def sites(self):
        """Columns of chromosomes, positions, IDs, counted alleles and other alleles."""
        counted = [self.one_of("A", "C", "AT" * 40) for _ in range(self.m)]
        chromosomes = [self.one_of("1", "22", "X") for _ in range(self.m)]
        positions = self.rng.integers(1, 2**31, self.m).tolist()
        return [chromosomes, positions, [f"rs{name}" for name in self.names(self.m)], counted, ["G"] * self.m]


@pytest.fixture
def draw(seed, monkeypatch):
    draw = Draw(seed)
    monkeypatch.setattr(lines, "CHUNK_BYTES", int(draw.rng.integers(1, 300)))
    monkeypatch.setattr(rdata, "RUN_VALUES", int(draw.rng.integers(1, 100)))
    return draw


def columns_of(variants):
    fields = variants.chromosome, variants.position, variants.ids, variants.counted_allele, variants.other_allele
    return [field.tolist() for field in fields]


def test_r_data(draw, r, tmp_path):
    calls, ids, names = draw.calls(), draw.names(draw.n), [f"rs{name}" for name in draw.names(draw.m)]
    values = draw.one_of(calls, np.nan_to_num(calls, nan=-(2**31)).astype(int))
    columns = dict(zip(names, map(r.vector, values.T), strict=True))
    saved = draw.one_of(
        r.matrix(values, r.vector(ids), r.vector(names), long=draw.one_of(False, True)),
        r.frame(draw.n, columns, r.vector(ids)),
        r.frame(draw.n, {"IID": r.factor(range(draw.n, 0, -1), ids[::-1])} | columns),
    )
    saved = draw.one_of(saved, r.vector([r.vector(["a note"]), saved]))
    path = r.save(tmp_path / "g.RData", draw.one_of(gzip.compress, bz2.compress, lzma.compress, bytes), g=saved)
    matrix, table = read_genotypes(path), read_table(path)
    for found in (matrix, table):
        assert_array_equal(found.to_numpy(), calls)
    assert matrix.sample_ids.tolist() == table.index.tolist() == ids
    assert matrix.variant_ids.tolist() == table.columns.tolist() == names


def test_bed_bim_and_fam(draw, write, write_bed):
    calls, sites, iid, fid = draw.calls(), draw.sites(), draw.names(draw.n), draw.names(draw.n)
    bim = draw.text((c, name, 0.5, at, *alleles) for c, at, name, *alleles in zip(*sites, strict=True))
    path = write_bed(calls, padding=draw.one_of(0, 1, 2, 3), bim=bim)
    write("g.fam", draw.text((*pair, 0, 0, 1, -9) for pair in zip(fid, iid, strict=True)))
    matrix = read_genotypes(path)
    assert_array_equal(matrix.to_numpy(), calls)
    assert (matrix.samples.fid.tolist(), matrix.sample_ids.tolist(), columns_of(matrix.variants)) == (fid, iid, sites)


def test_psam_and_sample(draw, write):
    iid, fid = draw.names(draw.n), draw.names(draw.n)
    rows = [(*pair, 1) for pair in zip(fid, iid, strict=True)]
    psam = read_psam(write("g.psam", draw.text([("#FID", "IID", "SEX"), *rows])))
    oxford = read_oxford_samples(write("g.sample", draw.text([("ID_1", "ID_2", "sex"), (0, 0, "D"), *rows])))
    assert all((found.fid.tolist(), found.iid.tolist()) == (fid, iid) for found in (psam, oxford))


def test_pvar_and_tables_of_variants(draw, write):
    sites = draw.sites()
    rows = list(zip(*sites[:3], sites[4], sites[3], strict=True))
    pvar = "##note\n" * draw.one_of(0, 500) + draw.text([("#CHROM", "POS", "ID", "REF", "ALT"), *rows], ("\t", " "))
    table = draw.text([("chr", "bp", "snp", "A2", "A1"), *rows], "\t ,;")
    for path in (write("v.pvar", pvar), write("v.txt", table)):
        assert columns_of(read_variant_table(path)) == sites


def test_lists_of_ids(draw, write):
    iid, fid = draw.names(draw.n), [f"family{row // 2}" for row in range(draw.n)]
    chosen = draw.rng.permutation(draw.n)[: draw.rng.integers(1, draw.n)]
    header, columns = draw.one_of(([], [iid]), (["eid"], [iid]), ([], [fid, iid]), (["IID", "FID"], [iid, fid]))
    rows = [header] * bool(header) + [[column[row] for column in columns] for row in chosen]
    warnings, samples = [], SampleIds(np.array(iid), np.array(fid))
    listed = listed_samples(write("keep.txt", draw.text(rows, "\t ,;")), samples, warnings)
    assert (np.flatnonzero(listed).tolist(), warnings) == (sorted(chosen), [])


def test_kinship(draw, write):
    first, second, kinship = draw.names(draw.n), draw.names(draw.n), draw.rng.uniform(-0.1, 0.5, draw.n).tolist()
    rows = [("ID1", "ID2", "Kinship"), *zip(first, second, kinship, strict=True)]
    table = read_kinship(write("k.kin0", draw.text(rows, "\t ,;")), [])
    assert (table.iid, table.kinship.tolist()) == (first + second, kinship)


def test_bare_text_as_numpy_reads_it(draw, write):
    values = draw.rng.normal(size=(draw.n, draw.one_of(1, draw.m))) * 10.0 ** draw.rng.integers(-30, 30)
    text = "# a note\n" + draw.text(values.tolist(), (" ", "\t", ",", ", ")).replace("\n", "# more\n", 1)
    assert_array_equal(np.concatenate(list(bare_text_matrix(write("x.txt", text)).runs())), values)


def test_a_table_as_text_and_as_a_workbook(draw, write, tmp_path):
    ids, values = draw.names(draw.n), draw.rng.normal(30, 2, draw.n).round(draw.one_of(0, 2, 9)).tolist()
    labels = ["x" + "".join(draw.rng.choice(list("a ,;|\t\"'é#"), 3)) + f"z{row}" for row in range(draw.n)]
    rows = [["IID", "x", "label"], *zip(ids, values, labels, strict=True)]
    margin = [None] * draw.one_of(0, 2)
    rows = [["The cohort"], []] * draw.one_of(0, 1) + [[*margin, *row] for row in rows]
    text, book = io.StringIO(), openpyxl.Workbook()
    csv.writer(text, delimiter=draw.one_of(*",;\t")).writerows(rows)
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    for path in (write("t.txt", text.getvalue().encode(draw.one_of("utf-8", "utf-16", "cp1252"))), tmp_path / "t.xlsx"):
        frame = read_table(path)
        assert (frame.index.tolist(), frame.x.tolist(), frame.label.tolist()) == (ids, values, labels)
