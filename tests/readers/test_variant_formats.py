"""PGEN, BGEN and VCF, as their own libraries write them."""

import gzip
import struct
import sys

import bgen
import cyvcf2
import numpy as np
import pgenlib
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gxeflow import read_genotypes
from gxeflow.errors import InputError
from gxeflow.genotypes.encoding import Encoding
from gxeflow.genotypes.formats import companion_files, describe, in_place, pgen, sites
from gxeflow.genotypes.variants import count_by_chromosome

NAN = np.nan

HEADER = "##fileformat=VCFv4.3\n##contig=<ID=chrX>\n" + "".join(
    f'##FORMAT=<ID={key},Number={number},Type={kind},Description="">\n'
    for key, number, kind in [("GT", 1, "String"), ("DS", "A", "Float"), ("HDS", ".", "Float"), ("GP", "G", "Float")]
)


def vcf_text(records, samples="a b c", header=HEADER):
    """A record is its ALT, its FORMAT and its samples."""
    lines = [f"#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT {samples}"]
    for position, record in enumerate(records, 1):
        alt, rest = record.split(" ", 1)
        lines.append(f"chrX {position} v{position} A {alt} . . . {rest}")
    return header + "".join(line.replace(" ", "\t") + "\n" for line in lines)


def rewrite_vcf(path, name, mode):
    reader = cyvcf2.VCF(str(path))
    writer = cyvcf2.Writer(str(path.with_name(name)), reader, mode)
    for record in reader:
        writer.write_record(record)
    writer.close()
    return path.with_name(name)


def write_pgen(folder, sites, *, with_dosages=False):
    """A site is its ALT alleles, and dosages or pairs of allele numbers, with -9 for missing."""
    n_samples = len(sites[0][1])
    options = {"allele_ct_limit": max(len(alts) for alts, _ in sites) + 1, "dosage_present": with_dosages}
    with pgenlib.PgenWriter(bytes(folder / "g.pgen"), n_samples, len(sites), False, **options) as writer:
        for alts, values in sites:
            if with_dosages:
                writer.append_dosages(np.array(values, dtype=np.float32))
            else:
                writer.append_alleles(np.array(values, dtype=np.int32).ravel(), allele_ct=len(alts) + 1)
    rows = [f"23\t{number}\tv{number}\tA\t{','.join(alts)}\n" for number, (alts, _) in enumerate(sites, 1)]
    (folder / "g.pvar").write_text("##source=test\n#CHROM\tPOS\tID\tREF\tALT\n" + "".join(rows))
    (folder / "g.psam").write_text("#IID\tSEX\n" + "".join(f"s{row}\t1\n" for row in range(n_samples)))
    return folder / "g.pgen"


def write_bgen(folder, sites, *, ids=True, **options):
    """A site is its ALT alleles, its probabilities and the writer's options."""
    n_samples = len(sites[0][1])
    samples = [f"s{row}" for row in range(n_samples)] if ids else []
    with bgen.BgenWriter(folder / "g.bgen", n_samples, samples=samples, **options) as writer:
        for number, (alts, probabilities, settings) in enumerate(sites, 1):
            writer.add_variant(f"v{number}", "", "0X", number, ["A", *alts], np.array(probabilities, float), **settings)
    return folder / "g.bgen"


@pytest.mark.parametrize("seed", range(4))
def test_every_format_gives_the_same_split_sites_and_doubled_haploids(seed, tmp_path, write, stored, monkeypatch):
    rng = np.random.default_rng(seed)
    for module in (sites, pgen, in_place):
        monkeypatch.setattr(module, "RUN_VALUES", int(rng.integers(1, 200)))
    n_samples = int(rng.integers(5, 70))
    is_male = rng.random(n_samples) < 0.4
    records, pgen_sites, bgen_sites, expected, names = [], [], [], [], []
    for number in range(1, 9):
        alts = ["C", "GT", "T"][: rng.integers(1, 4)]
        pairs = np.sort(rng.integers(len(alts) + 1, size=(n_samples, 2)))
        pairs[is_male, 1] = pairs[is_male, 0]
        absent = rng.random(n_samples) < 0.15
        expected += [np.where(absent, NAN, (pairs == allele + 1).sum(1)) for allele in range(len(alts))]
        names += [(f"v{number}:{alt}" if len(alts) > 1 else f"v{number}", alt, number) for alt in alts]
        texts = np.where(absent[:, None], ".", pairs.astype(str))
        calls = (a if male else f"{b}|{a}" for (a, b), male in zip(texts, is_male, strict=True))
        records.append(f"{','.join(alts)} GT {' '.join(calls)}")
        pgen_sites.append((alts, np.where(absent[:, None], -9, pairs)))
        n_alleles, is_phased = len(alts) + 1, number % 2 == 0
        if is_phased:
            probabilities = np.eye(n_alleles)[pairs].reshape(n_samples, -1)
        else:
            index = np.where(is_male, pairs[:, 0], pairs[:, 1] * (pairs[:, 1] + 1) // 2 + pairs[:, 0])
            probabilities = np.eye(n_alleles * (n_alleles + 1) // 2)[index]
        probabilities[is_male, n_alleles:] = probabilities[absent] = NAN
        settings = {"ploidy": (2 - is_male).astype(np.uint8), "phased": is_phased, "bit_depth": [8, 16, 5, 32][seed]}
        bgen_sites.append((alts, probabilities, settings))

    text = vcf_text(records, " ".join(f"s{row}" for row in range(n_samples)))
    vcf = write("g.vcf", text)
    vcfs = [vcf, rewrite_vcf(vcf, "g.bcf", "wb"), rewrite_vcf(vcf, "g.vcf.gz", "wz")]
    vcfs.append(write("windows.vcf.gz", gzip.compress(text.rstrip().replace("\n", "\r\n").encode())))
    compression = [None, "zlib", "zstd"][seed % 3]
    for path in (*vcfs, write_pgen(tmp_path, pgen_sites), write_bgen(tmp_path, bgen_sites, compression=compression)):
        store = stored(path)
        assert_array_equal(store.values(), expected, err_msg=path.name)
        variants = store.variants
        assert list(zip(variants.ids, variants.counted_allele, variants.position, strict=True)) == names
        assert (
            (store.encoding is Encoding.CALLS)
            and set(variants.other_allele) == {"A"}
            and store.samples.iid[-1] == f"s{n_samples - 1}"
        )
        assert count_by_chromosome(describe(path).chromosomes, 22) == {"X": len(names)}


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ("C GT ./1 . 1/1", [[NAN, NAN, 2]]),
        ("C GT 0 1 .", [[0, 2, NAN]]),
        (". GT 0/0 0/0 ./.", [[0, 0, NAN]]),
        ("C GT:DS 0/0:0.25 1/1 ./.:1.5", [[0.25, 2, 1.5]]),
        ("C GT:DS 0:0.25 0/1:0.75 1/1:2.001", [[0.5, 0.75, 2]]),
        ("C DS 0.25 . 2", [[0.25, NAN, 2]]),
        ("C,G GT:DS 0/1:0.75,0.25 2/2:. 2:0,0.75", [[0.75, 0, 0], [0.25, 2, 1.5]]),
        ("C,G GT:DS 0/1:. 2/2:. 1/2:.", [[1, 0, 1], [0, 2, 1]]),
        ("C GT:HDS 0|1:0.25,1 1:0.75 1|1:.", [[1.25, 1.5, 2]]),
        ("C GT:GP 0/1:0.25,0.5,0.25 1:0.25,0.75 1/1:0,0,0", [[1, 1.5, 2]]),
        ("C GT:GP 0/1:30,0,20 0/0:0,10,99 1/1:.", [[1, 0, 2]]),
        ("C GT:GP:DS 0/0:1,0,0:0.25 0/0:0.5,0.5,0:. 0/0:.:.", [[0.25, 0.5, 0]]),
    ],
)
def test_vcf_values(write, record, expected):
    assert_array_equal(read_genotypes(write("g.vcf", vcf_text([record]))).to_numpy().T, expected)


def test_a_lone_dot_is_haploid_only_where_calls_can_be(write):
    text = vcf_text(["C GT:DS .:0.75 0/0:0 ./.:0.75"])
    for chromosome, first in (("chrX", 1.5), ("chr1", 0.75)):
        values = read_genotypes(write("g.vcf", text.replace("chrX", chromosome))).to_numpy()
        assert values.ravel().tolist() == [first, 0, 0.75]


def test_blank_lines_may_end_a_vcf(write):
    assert read_genotypes(write("g.vcf", vcf_text(["C GT 0 1 1"]) + "\n \n")).to_numpy().tolist() == [[0], [2], [2]]


def test_unnamed_sites_are_named_by_place_and_alleles(write):
    text = vcf_text(["C,G GT 0/0 0/1 0/2"]).replace("v1", ".")
    assert read_genotypes(write("g.vcf", text)).variant_ids.tolist() == ["chrX:1:A:C", "chrX:1:A:G"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (vcf_text(["C GT 0/0 0/0 0/0 1/1"]), "line 8: has 13 fields, but the header gives 12$"),
        (vcf_text(["C GT 0/0 0/0"]), "line 8: has 11 fields.*truncated"),
        (vcf_text(["C GT 0/0 0/2 0/0"]), r"record 1 \(chrX:1\): a call has allele 2"),
        (vcf_text(["C GT 0/0 0/1/1 0/0"]), "more than two copies"),
        (vcf_text(["C GT 0/0 0/0 0/0", "C GT 0/0 A/C 0/0"]), "record 2: is not valid VCF"),
        (vcf_text(["C GT:DS 0/0:0 0/1: 0/0:0"]), "line 8: a dosage of sample 'b' is empty"),
        (vcf_text(["C DS 0 -1 0"]), r"\(DS\) of sample 'b' must be 0 to 2"),
        (vcf_text(["C GT:DS 0:0 1:2 0:0"]), "0 to 1, as its call is haploid"),
        (vcf_text(["C,G DS 0 1 0"]), "DS has 1 values a sample, but ALT lists 2"),
        (vcf_text(["C DS 0 1 0"], header="##fileformat=VCFv4.2\n"), "must declare DS"),
        (vcf_text(["C DS 0 1 0"]).replace("A,Type=Float", "A,Type=Flag"), "must declare DS|not valid VCF"),
        (vcf_text(["C GT 0/0 0/0 0/0"]).replace("\tc\n", "\tc\n\n"), "line 8: is blank"),
        (vcf_text(["C DS:GT 0 1 1"]), "line 8: GT must come first"),
        (vcf_text(["C DP 9 9 9"]), "has none of GT"),
        (vcf_text(["C GT 0/0 0/0"], "a a"), "duplicate sample ID 'a'"),
        (vcf_text(["C GT 0/0 0/0 0/0"]).replace("X\t1", "X\t1e5"), "line 8: the position '1e5'"),
        (vcf_text([]), "empty"),
        (vcf_text([]).replace("\tFORMAT\ta\tb\tc", ""), "has no samples"),
        ("<html>\n", "not a VCF"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_faults_of_a_vcf(write, text, message):
    with pytest.raises(InputError, match=rf"g\.vcf: .*{message}"):
        read_genotypes(write("g.vcf", text)).to_numpy()


def test_a_vcf_cut_between_blocks_is_truncated(write):
    whole = rewrite_vcf(write("g.vcf", vcf_text(["C GT 0/0 0/1 1/1"])), "g.vcf.gz", "wz")
    with pytest.raises(InputError, match="truncated"):
        describe(write("cut.vcf.gz", whole.read_bytes()[:-28]))


def test_ids_in_a_western_encoding(write):
    vcf = write("g.vcf", vcf_text(["C GT 0/0 0/1"], "a Zoë").encode("cp1252"))
    assert read_genotypes(vcf).to_numpy().tolist() == [[0], [1]] and describe(vcf).samples.iid[1] == "Zoë"
    bcf = rewrite_vcf(write("h.vcf", vcf_text(["C GT 0/0 0/1"], "a Zoe")), "h.bcf", "wb")
    binary = gzip.decompress(bcf.read_bytes())
    with pytest.raises(InputError, match="a sample ID is not UTF-8"):
        describe(write("h.bcf", binary.replace(b"Zoe", b"Zo\xeb")))


def test_dosages_of_pgen_and_bgen(tmp_path, stored):
    store = stored(write_pgen(tmp_path, [("C", [0, 2, 1]), ("C", [0.25, -9, 1.5])], with_dosages=True))
    assert_array_equal(store.values(np.arange(0, 2)), [[0, 2, 1], [0.25, NAN, 1.5]])
    assert store.allele_counts and store.encoding is Encoding.DOSAGES
    probabilities = [[0.8, 0.2, 0], [NAN] * 3, [0, 0.4, 0.6]]
    for layout, compression in ((1, "zlib"), (2, "zstd")):
        store = stored(write_bgen(tmp_path, [("C", probabilities, {})], layout=layout, compression=compression))
        assert_allclose(store.values(np.arange(0, 1)), [[0.2, NAN, 1.6]], atol=2**-15)  # the coarser layout's step
        assert store.allele_counts


@pytest.mark.parametrize(
    ("name", "text", "iid", "fid"),
    [
        ("g.sample", "ID_1 ID_2 missing\n0 0 0\nf 007 0\nf 7 0\n", ["007", "7"], ["f", "f"]),
        ("g_s2.sample", "ID sex\r\n0 D\r\n-1 1\r\n5 2\r\n\r\n", ["-1", "5"], None),
        ("g2.sample", "ID\n0\nx\ny\n", ["s0", "s1"], None),
        ("g.psam", "##note\n#FID IID SID\nf a 0\ng a 0\n", ["a", "a"], ["f", "g"]),
        ("g.psam", "f a 0 0 1 -9\nf b 0 0 1 -9\n", ["a", "b"], ["f", "f"]),
    ],
)
def test_lists_of_samples(tmp_path, write, name, text, iid, fid):
    path = two_samples(tmp_path, name)
    listing = write(name, text)
    samples = describe(path).samples
    assert (samples.iid.tolist(), None if samples.fid is None else samples.fid.tolist()) == (iid, fid)
    assert (listing in companion_files(path)) == (name != "g2.sample")


def two_samples(folder, companion):
    if companion.endswith("sample"):
        return write_bgen(folder, [("C", np.eye(3)[:2], {})])
    return write_pgen(folder, [("C", [[0, 0], [0, 1]])])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.sample", "ID_1 ID_2\na a\nb b\nc c\n", "line 2: a .sample file has.*types"),
        ("g.sample", "ID\n0\na\n", "has 2 samples, but g.sample lists 1"),
        ("g.sample", "ID\n0\ns1\ns0\n", "in another order"),
        ("g.psam", "#IID\na\nb\nc\n", "has 2 samples, but g.psam lists 3"),
        ("g.psam", "#IID SEX\na 1\nb\n", "line 3: has 1 fields"),
        ("g.psam", "#IID\na\na\n", "lines 2 and 3: duplicate"),
        ("g.pvar", "#CHROM POS ID REF ALT\n1 1 a A C\n1 2 b A C\n", "has 1 variants, but g.pvar lists 2"),
        ("g.pvar", "#CHROM POS ID REF ALT\n1 x a A C\n", r"g\.pvar: cannot be read.*line 2"),
        ("g.pgen", "<html>", "not a PLINK .pgen"),
    ],
)
def test_faults_beside_the_genotypes(tmp_path, write, name, text, message):
    path = two_samples(tmp_path, name)
    write(name, text)
    with pytest.raises(InputError, match=message):
        describe(path)


def test_a_bgen_may_lack_ids_but_not_its_end(tmp_path, write):
    path = write_bgen(tmp_path, [("C", np.eye(3), {})] * 2, ids=False)
    assert describe(path).samples is None
    data = path.read_bytes()
    for damaged, message in [
        (data[:-3], "truncated"),
        (data[:8] + struct.pack("<I", 1) + data[12:], "declares 1 variants, but it holds 2"),
        (data[:12] + struct.pack("<I", 2**32 - 1) + data[16:], "the limit is"),
        (b"<html>", "not a BGEN"),
    ]:
        with pytest.raises(InputError, match=message):
            describe(write("bad.bgen", damaged))


def test_a_missing_library_names_its_extra(tmp_path, write, monkeypatch):
    paths = {"pgen": two_samples(tmp_path, "psam"), "vcf": write("g.vcf", "#")}
    for name in ("pgenlib", "cyvcf2"):
        monkeypatch.setitem(sys.modules, name, None)
    for extra, path in paths.items():
        with pytest.raises(InputError, match=rf"pip install 'gxeflow\[{extra}\]'"):
            describe(path)


def test_damage_gives_a_result_or_a_message(tmp_path, write, fuzz):
    def read(path):
        values = read_genotypes(path).to_numpy()
        assert not ((values < 0) | (values > 2)).any()

    vcf = write("g.vcf", vcf_text(["C GT:DS 0/0:0.1 1:1 ./.:.", "C,G GT:GP 0/1:0,1,0,0,0,0 2 1|2", "C HDS 0,1 1 ."]))
    fuzz(vcf, read, trials=300, start=len(HEADER))
    listing = write("g.sample", "ID_1 ID_2 missing\n0 0 0\nf a 0\nf b 0\n")
    for path in (listing, tmp_path / "g.psam", tmp_path / "g.pvar"):
        genotypes = two_samples(tmp_path, path.name)
        fuzz(path, lambda _, genotypes=genotypes: read(genotypes))
