"""Reading variants in any order from BGEN, PGEN and indexed VCF files; regions, lists and QC."""

import gzip
import os
import sqlite3
import struct
from contextlib import closing
from math import comb

import bgen
import numpy as np
import pytest
from imputed_files import imputed, plink2, write_bgen, write_indexed, write_vcf
from numpy.testing import assert_allclose, assert_array_equal

from gxeflow import read_genotypes
from gxeflow.errors import InputError
from gxeflow.files import isolation
from gxeflow.genotypes.encoding import Encoding
from gxeflow.genotypes.quality import hardy_weinberg
from gxeflow.genotypes.regions import LAST_POSITION, Regions

IDS = [f"s{number}" for number in range(30)]


@pytest.fixture
def chances():
    return imputed(np.random.default_rng(0), 30, 12)


@pytest.mark.parametrize("depths", [(1, 8), (8, 8), (11, 3), (8, 16), (16, 8), (23, 32)], ids=str)
@pytest.mark.parametrize("phased", [False, True])
def test_dosages_of_any_depth_equal_those_of_the_bgen_library(tmp_path, depths, phased):
    rng, path = np.random.default_rng(1), tmp_path / "g.bgen"
    with bgen.BgenWriter(path, 30, compression="zstd") as writer:
        for number, bits in enumerate(depths):
            chances = rng.dirichlet([1, 1], (30, 2)).reshape(30, 4) if phased else rng.dirichlet([1, 1, 1], 30)
            chances[number] = np.nan
            writer.add_variant("v", "", "1", number + 1, ["A", "C"], chances, phased=phased, bit_depth=bits)
    with bgen.BgenReader(path) as reader:
        expected = np.array([site.alt_dosage for site in reader])
    step = 1 / 60_000 if depths == (8, 16) else 0  # a deeper variant is rounded to the first one's two bytes
    assert_allclose(read_genotypes(path).to_numpy().T, expected, rtol=0, atol=step + 1e-6)


def test_an_index_that_is_not_the_files_is_refused(tmp_path, chances):
    path, index = write_bgen(tmp_path / "g.bgen", chances, index=True), tmp_path / "g.bgen.bgi"
    sound, data = index.read_bytes(), path.read_bytes()
    for change, message in {
        "DELETE FROM Variant WHERE rsid = 'rs3'": "g.bgen.bgi: lists 11 of the 12 variants",
        "UPDATE Variant SET position = 5 WHERE rsid = 'rs3'": "variant rs3 at 1:5: another variant stands in its place",
        "UPDATE Metadata SET file_size = 1": "g.bgen.bgi: is not the index of g.bgen",
        "UPDATE Variant SET allele1 = 'G', allele2 = 'A'": "g.bgen.bgi: is not the index of g.bgen",
        "DROP TABLE Variant": "g.bgen.bgi: the index is damaged",
    }.items():
        index.write_bytes(sound)
        with sqlite3.connect(index) as database:
            database.execute(change)
        database.close()
        with pytest.raises(InputError, match=message):
            read_genotypes(path).to_numpy()
    index.write_bytes(sound)
    os.utime(index, (1e9, 1e9))
    assert read_genotypes(path, regions="1").shape == (30, 12)
    with closing(sqlite3.connect(index)) as database:
        database.executescript("DROP TABLE Metadata; DELETE FROM Variant WHERE position > 5000")
    with pytest.raises(InputError, match=r"g.bgen.bgi: lists 5 of the 12 variants"):
        read_genotypes(path, regions="1")
    index.write_bytes(sound)
    path.write_bytes(data[:-5])
    with pytest.raises(InputError, match="variant rs11 at 01:12000: the file is truncated"):
        read_genotypes(path)
    index.unlink()
    with pytest.raises(InputError, match=r"variant 12 \(rs11\): the file is truncated"):
        read_genotypes(path)


def test_any_damage_to_a_bgen_gives_dosages_or_a_message(tmp_path, chances, fuzz):
    def read(path):
        values = read_genotypes(path).to_numpy()
        assert not ((values < 0) | (values > 2)).any()

    with bgen.BgenWriter(path := tmp_path / "g.bgen", 3, compression=None) as writer:
        for number in range(3):
            writer.add_variant("v", "", "1", number + 1, ["A", "C"], chances[number, :3])
    (tmp_path / "g.bgen.bgi").unlink()
    fuzz(path, read, trials=400, alphabet=bytes([0, 1, 2, 3, 9, 130, 255]), in_place=True)


@pytest.fixture
def pgen(tmp_path, chances):
    write_bgen(tmp_path / "g.bgen", chances, ids=IDS)
    plink2(tmp_path, "--bgen g.bgen ref-first --make-pgen --out g")
    return tmp_path / "g.pgen"


def test_a_pgen_with_a_gzipped_pvar_and_two_marks_in_its_header(pgen, chances):
    pgen.with_suffix(".pvar.gz").write_bytes(gzip.compress(pgen.with_suffix(".pvar").read_bytes()))
    pgen.with_suffix(".pvar").unlink()
    pgen.with_suffix(".psam").write_text("#FID\t#IID\tSEX\n" + "".join(f"{one}\t{one}\tNA\n" for one in IDS))
    assert_allclose(read_genotypes(pgen)[:, 5:].to_numpy().T, chances[5:] @ [0, 1, 2], rtol=0, atol=2**-14)  # its step


@pytest.mark.parametrize(("share", "variant"), [(0.99, "rs11 at 1:12000"), (0.56, "rs6 at 1:7000")])
def test_a_truncated_pgen_names_its_first_lost_variant(pgen, share, variant):
    pgen.write_bytes(pgen.read_bytes()[: int(share * pgen.stat().st_size)])
    with pytest.raises(InputError, match=rf"g.pgen: variant {variant}: the file is truncated or damaged"):
        read_genotypes(pgen).to_numpy()


@pytest.mark.parametrize("name", ["g.bcf", "g.vcf.gz"])
@pytest.mark.parametrize("field", ["", "DS"])
def test_an_indexed_vcf_gives_what_the_plain_one_does(write, tmp_path, stored, name, field):
    header = "##fileformat=VCFv4.3\n##contig=<ID=chr1>\n##contig=<ID=chrX>\n"
    header += '##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n'
    header += '##FORMAT=<ID=DS,Number=A,Type=Float,Description="">\n' * bool(field)
    rows = ["#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b"]
    for number, (place, ref, alt) in enumerate(
        [
            ("chr1 5", "ACGTACGT", "A"),
            *[("chr1 9", "A", "C")] * 2,
            ("chr1 9", "A", "G,T"),
            ("chr1 900000", "A", "C"),
            ("chrX 9", "A", "C"),
        ]
    ):
        dosage = f":{','.join([f'0.{number}05'] * len(alt.split(',')))}" * bool(field)
        rows.append(f"{place} v{number} {ref} {alt} . . . GT{':DS' * bool(field)} {number % 2}/1{dosage} ./.")
    plain = write("plain.vcf", header + "".join(row.replace(" ", "\t") + "\n" for row in rows))
    expected, path = read_genotypes(plain).to_numpy(), write_indexed(plain, tmp_path / name)
    assert_array_equal(read_genotypes(path).to_numpy(), expected)
    assert_array_equal(read_genotypes(path)[:, [2, 4, 6]].to_numpy(), expected[:, [2, 4, 6]])
    assert_array_equal(read_genotypes(path, regions=["1:6-10", "23"]).to_numpy(), expected[:, [1, 2, 3, 4, 6]])
    assert read_genotypes(path, ids="v3").variant_ids.tolist() == ["v3:G", "v3:T"]
    assert stored(plain).encoding is (Encoding.DOSAGES if field else Encoding.CALLS)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "suffix"), [("g.vcf.gz", ".tbi"), ("g.vcf.gz", ".csi"), ("g.bcf", ".csi")])
def test_a_vcfs_index_is_judged_by_its_content_and_not_its_date(tmp_path, monkeypatch, name, suffix):
    monkeypatch.setattr(isolation, "CAN_FORK", False)

    def written(positions):
        records = [f"1 {at} v A C . . . GT:HDS 0|1:0.25,1 1:0.75" for at in positions]
        return write_indexed(write_vcf(tmp_path / "plain.vcf", records, "ab"), tmp_path / name, suffix)

    path, index = written([10, 20_000, 40_000]), tmp_path / (name + suffix)
    os.utime(index, (1e9, 1e9))
    assert read_genotypes(path, regions=["1", "2", "X"]).to_numpy().tolist() == [[1.25] * 3, [1.5] * 3]
    stale = index.read_bytes()
    for positions in ([10, 20_000, 40_000, 60_000], [10, 20_000], [10, 20_000, 50_000]):
        written(positions)
        index.write_bytes(stale)
        with pytest.raises(InputError, match=f"{index.name}: is not the index of {name} as it is now"):
            read_genotypes(path, regions="1")


def test_an_index_need_not_count_its_records(tmp_path):
    plain = write_vcf(tmp_path / "plain.vcf", ["1 5 v A C . . . GT 0/1 1/1"], "ab")
    path, index = write_indexed(plain, tmp_path / "g.vcf.gz", ".tbi"), tmp_path / "g.vcf.gz.tbi"
    data = gzip.decompress(index.read_bytes())
    at = data.index(struct.pack("<II", 37450, 2))
    index.write_bytes(gzip.compress(data[:38] + struct.pack("<I", 1) + data[42:at] + data[at + 40 :]))
    assert read_genotypes(path).to_numpy().tolist() == [[1], [2]]


def test_a_bgen_variant_with_one_allele_has_no_copies_of_another(tmp_path):
    def variant(position, alleles, probabilities):
        block = struct.pack("<IH6B", 2, len(alleles), 2, 2, 2, 2, 0, 8) + bytes(probabilities)
        names = b"".join(struct.pack("<H", 1) + text for text in (b"v", b"v", b"1"))
        listed = b"".join(struct.pack("<I", 1) + allele.encode() for allele in alleles)
        return names + struct.pack("<IH", position, len(alleles)) + listed + struct.pack("<I", len(block)) + block

    header = struct.pack("<4I4sI", 20, 20, 2, 2, b"bgen", 2 << 2)
    (tmp_path / "g.bgen").write_bytes(header + variant(1, "A", []) + variant(2, "AG", [0, 255, 0, 0]))
    found = read_genotypes(tmp_path / "g.bgen")
    assert found.to_numpy().tolist() == [[0, 1], [0, 2]] and found.variants.counted_allele.tolist() == ["0", "G"]


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (["chr16:53,700,000-54,200,000", "16: 54200001 – 54300000"], {"16": [[53_700_000, 54_300_000]]}),
        (["chrx:5", "07"], {"X": [[5, 5]], "7": [[0, LAST_POSITION]]}),
        (["21-22"], {"21": [[0, LAST_POSITION]], "22": [[0, LAST_POSITION]]}),
    ],
)
def test_spellings_of_regions(entries, expected):
    assert {name: own.tolist() for name, own in Regions.parse(entries).intervals.items()} == expected


@pytest.mark.parametrize(
    "text",
    [
        "chr1\t99\t100000\tgene, or two\n",
        "My genes\nchrom,start,end\n\n1,99,1e+05\n,,\n",
        '\ufeff"chr";"start";"end"\r\n"01";99;100000\r\n',
        "browser position chr1:5-9\ntrack name=x\n# note\n1  99 100000",
        '"","chr","start","end"\n"7",1,99,100000\n',
        '"chr" "start" "end"\n"7" 1 99 100000\n',
        "Genes\ngene\tend\tStart\tChromosome\nFTO, maybe\t100000\t99\t1\n",
        "# chrom start end\n1 99 100000 5\n",
        "chr1 99.0 100000.0 FTO 0 +\n",
    ],
)
def test_bed_files_as_they_are_saved(write, text):
    assert Regions.parse([str(write("r.bed", text))]).on("chr1") == [[100, 100_000]]


@pytest.mark.parametrize(
    ("entry", "text", "message"),
    [
        ("16:53.7Mb-54Mb", None, "is not a region"),
        ("000-54", None, "quote one that has commas"),
        ("1:9-5", None, "ends before it starts"),
        ("absent.bed", None, "absent.bed: cannot be read"),
        ("r.bed", "1 5 9\n1 7\n", "r.bed: line 2: a line of a BED file"),
        ("r.bed", "1\t1,000\t2,000\n", "r.bed: line 1: a line of a BED file"),
        ("r.bed", "1 1,000 2,000\n", "r.bed: line 1: a line of a BED file"),
        ("r.bed", "1 1.000 5.000\n", "r.bed: line 1: a line of a BED file"),
        ("r.bed", "1\t10 000\t50 000\n", "r.bed: line 1: a line of a BED file"),
        ("r.bed", "16 5.37E+07 5.42E+07\n", "r.bed: line 1: .* a spreadsheet may have rounded"),
        ("r.bed", "FTO 16 53700000 54200000\n", "r.bed: the chromosomes seem to be in column 2"),
        ("r.bed", "1,16,53700000,54200000\n2,2,100,200\n", "r.bed: the chromosomes seem to be in column 2"),
        ("r.bed", "1,5,9\n,20,30\n", "r.bed: line 2: '' is not a chromosome"),
        ("r.bed", "#N/A,5,9\n1,20,30\n", "r.bed: line 1: '#N/A' is not a chromosome"),
        ("r.bed", "0 5\n1 5 9\n", "r.bed: line 1: a line of a BED file"),
        ("r.bed", "100 5\n1 5 9\n", "r.bed: line 1: a line of a BED file"),
        ("r.bed", "1 5 5\n", "r.bed: line 1: the end must be above"),
        ("r.bed", "chrom start end\n", "lists no regions"),
    ],
)
def test_faults_of_regions(write, entry, text, message):
    with pytest.raises(InputError, match=message):
        Regions.parse([str(write(entry, text)) if text else entry])


@pytest.mark.parametrize(
    "calls", [(30, 0, 0), (20, 9, 1), (5, 20, 5), (14, 2, 14), (0, 30, 0), (3, 50, 400), (200, 50, 150)]
)
def test_hardy_weinberg_is_the_sum_over_no_likelier_tables(calls):
    n, rare = sum(calls), calls[1] + 2 * min(calls[0], calls[2])
    ways = {
        mixed: comb(n, mixed) * comb(n - mixed, (rare - mixed) // 2) * 2**mixed
        for mixed in range(rare % 2, rare + 1, 2)
    }
    expected = sum(count for count in ways.values() if count <= ways[calls[1]]) / sum(ways.values())
    assert hardy_weinberg(np.array([calls]))[0] == pytest.approx(expected, rel=1e-9, abs=0)
