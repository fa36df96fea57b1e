"""Sites that failed FILTER, labels that are formulas, other species, stray values, and libraries that crash or hang."""

import bz2
import gzip
import lzma
from pathlib import Path

import numpy as np
import pytest
from faulty_library import FaultyReader
from imputed_files import write_bgen, write_indexed, write_sample, write_table, write_vcf
from numpy.testing import assert_array_equal
from studies import Study

import gxeflow
from gxeflow.errors import InputError
from gxeflow.files import isolation
from gxeflow.files.workers import in_worker

N = 100
IDS, (Y, E) = [f"s{row}" for row in range(N)], np.random.default_rng(0).standard_normal((2, N))
CALLS = np.random.default_rng(1).binomial(2, 0.4, (N, 104)).astype(float)
FILTERS = ["PASS", "LowQual", ".", "PASS;GENOTYPED", "GENOTYPED;LowQual"]


def scanned(genotypes, **options):
    return gxeflow.scan(genotypes, Y, E, kinship="none", components=0, device="cpu", **options)


@pytest.fixture
def filtered(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "CAN_FORK", False)
    calls = (" ".join(["0/0", "0/1", "1/1"][int(call)] for call in column) for column in CALLS.T)
    records = [
        f"1 {at + 1} v{at} A G . {name} . GT {own}" for at, (name, own) in enumerate(zip(FILTERS, calls, strict=False))
    ]
    return write_vcf(tmp_path / "g.vcf", records, IDS)


@pytest.mark.parametrize("kind", ["vcf", "bcf", "pgen"])
def test_sites_that_failed_their_filter_are_left_out_and_counted(filtered, write, write_bed, kind):
    path = write_indexed(filtered, filtered.with_suffix(".bcf")) if kind == "bcf" else filtered
    if kind == "pgen":
        path = write_bed(CALLS[:, :5]).rename(filtered.with_suffix(".pgen"))
        lines = ("\t".join(line.split("\t")[:8]) + "\n" for line in filtered.read_text().splitlines())
        write("g.pvar", "".join(lines))
    matrix = gxeflow.read_genotypes(path)
    found = scanned(matrix)
    assert found.variants.id.tolist() == ["v0", "v2", "v3"]
    assert found.notes.note.str.startswith("2 variants failed FILTER").sum() == 1
    assert len(scanned(matrix, filter="all").variants) == 5


def test_a_study_follows_its_filter_without_converting_again(filtered, tmp_path):
    write_table(tmp_path / "t.tsv", np.random.default_rng(2), IDS, 0)
    study = Study(
        tmp_path, genotypes=filtered, phenotypes=tmp_path / "t.tsv", traits=["y"], exposures=["e"], analyses=["ols"]
    )
    for setting, count in (("pass", 3), ("all", 5)):
        study.set(qc={"filter": setting}).run_in_process(before="design_model")
        (listed,) = study.schedule.lists
        assert sum(block.n_variants for block in listed.blocks.values()) == count
        assert any("2 variants failed FILTER" in note for note in listed.notes) == (setting == "pass")
    assert "convert" not in study.done


@pytest.mark.parametrize("line", ["1 =1+1 0 2 A G", "1 v 0 2 @SUM(A1) G", "1 v 0 2 A -A1+1", "=A1 v 0 2 A G"])
def test_a_label_that_is_a_formula_is_refused(write_bed, line):
    matrix = gxeflow.read_genotypes(write_bed(CALLS[:, :3], bim=f"1 - 0 1 - +\n1 w 0 3 * <DEL>\n{line}\n"))
    with pytest.raises(InputError, match=r"g\.bed: variant .*: a spreadsheet would run the"):
        scanned(matrix)
    assert scanned(matrix[:, :2]).variants.effect_allele.tolist() == ["-", "*"]


@pytest.mark.parametrize(
    ("last", "step", "more", "cause"),
    [
        (26, 10**6, [], "chromosome 26 has positions that a human's MT has not"),
        (25, 10**7, [], "chromosome 25 has positions that a human's XY has not"),
        (24, 1000, [], "the samples have two copies of chromosome 24"),
        (23, 1000, ["X"], "has chromosome 23, which in humans is X"),
        (23, 1000, ["99"], "chromosome 99 suggests another species"),
    ],
)
def test_numbers_that_may_not_be_a_humans_need_autosomes(write_bed, last, step, more, cause):
    sites = [(name, step * at) for name in (*range(1, last + 1), *more) for at in range(1, 5)]
    path = write_bed(CALLS[:, : len(sites)], bim="".join(f"{name} v 0 {at} A G\n" for name, at in sites))
    with pytest.raises(InputError, match=f"{cause}.*`autosomes`"):
        gxeflow.read_genotypes(path)
    assert str(last) in gxeflow.read_genotypes(path, autosomes=last).variants.chromosomes


def test_a_humans_numbers_give_no_alarm_and_an_arrays_other_ones_are_kept(write_bed):
    calls, names = CALLS.copy(), np.arange(104) // 4 + 1
    assert set(scanned(calls, chromosomes=names).variants.chromosome) == set(map(str, names))
    calls[:, 92:96] = np.where(np.arange(N)[:, None] % 2, 2 * (calls[:, 92:96] > 0), np.nan)
    path = write_bed(calls, bim="".join(f"{name} v 0 {100 * at + 1} A G\n" for at, name in enumerate(names)))
    assert gxeflow.read_genotypes(path).variants.chromosome[88::4].tolist() == ["X", "Y", "XY", "MT"]


def test_rounding_past_2_keeps_qc_and_a_stray_value_is_refused():
    calls = CALLS[:, :8].copy()
    calls[:, 0], calls[0, 3] = 0, 2.001
    assert len(scanned(calls).variants) == 7
    calls[0, 3] = 2.5
    with pytest.raises(InputError, match=r"variant 3: has values from 0 to 2\.5, while nearly all"):
        scanned(calls)


def test_withdrawn_samples_do_not_count_in_pythons_qc(write_bed, write):
    path = write_bed(np.where((np.arange(N) < 20)[:, None] & [True, False], np.nan, CALLS[:, :2]))
    write("g.fam", "".join(f"{row - 20 + (row >= 20)} {row - 20 + (row >= 20)} 0 0 0 -9\n" for row in range(N)))
    assert scanned(gxeflow.read_genotypes(path)).variants.n.tolist() == [80, 80]


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_the_files_beside_genotypes_may_be_compressed(tmp_path, write_bed, suffix, module):
    bed, bgen = write_bed(CALLS[:, :2]), write_bgen(tmp_path / "g.bgen", np.eye(3)[None, [0, 2]])
    for path in (bed.with_suffix(".bim"), bed.with_suffix(".fam"), write_sample(tmp_path / "g_s2.sample", "ab"), bed):
        Path(f"{path}{suffix}").write_bytes(module.compress(path.read_bytes()))
        path.rename(path.with_suffix(".pgen" if path == bed else ".gone"))
    found = gxeflow.read_genotypes(bed.with_suffix(".pgen").rename(bed))
    assert_array_equal(found.to_numpy(), CALLS[:, :2])
    assert (found.sample_ids[1], found.variant_ids[1]) == ("s1", "v1")
    assert gxeflow.read_genotypes(bgen).sample_ids.tolist() == ["a", "b"]
    with pytest.raises(InputError, match="may not be compressed"):
        gxeflow.read_genotypes(f"{bed}{suffix}")


@pytest.mark.skipif(not isolation.CAN_FORK, reason="libraries run in the analysis's own process")
@pytest.mark.parametrize("fault", ["crashed", "hung"])
def test_a_library_that_fails_while_a_file_is_streamed_names_it_and_harms_no_later_read(fault):
    reader = FaultyReader()
    with pytest.raises(InputError, match=rf"g\.pgen: the library that reads it {fault}"):
        list(in_worker(Path("g.pgen"), reader.read, fault))
    steps = [(step, buffer.tolist()) for step, buffer in in_worker(Path("g.pgen"), reader.read, None, (2,))]
    assert steps == [("first", [7, 7]), ("second", [7, 7])]


def test_a_study_says_that_its_dosages_are_too_uncertain_to_show_relatives():
    found = gxeflow.scan(np.random.default_rng(3).beta(2, 2, (2, N, 200)).sum(0), Y, E, device="cpu")
    assert found.notes.note.str.contains("too badly imputed, to tell relatives").sum() == 1
