"""A small imputed cohort, in files that other programs write: the bgen library, PLINK 2 and htslib."""

import ctypes
import os
import shutil
import subprocess

import bgen
import cyvcf2
import numpy as np
import pandas as pd
import pytest


def plink2(folder, words):
    """Without PLINK 2 a test skips, except in CI."""
    if not shutil.which("plink2"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("plink2 is not installed")
    subprocess.run(["plink2", "--silent", "--threads", "1", "--memory", "700", *words.split()], cwd=folder, check=True)


def imputed(rng, n_samples, n_variants):
    """Probabilities [variants, samples, 3] in whole 255ths. Every fifth variant is badly imputed, and one is rare."""
    frequency = np.append(0.002, rng.uniform(0.1, 0.9, n_variants - 1))[:, None]
    certain = np.eye(3)[rng.binomial(2, frequency, (n_variants, n_samples))]
    expected = np.stack([(1 - frequency) ** 2, 2 * frequency * (1 - frequency), frequency**2], axis=2)
    doubt = np.where(np.arange(n_variants) % 5 == 4, 0.6, rng.random((n_samples, n_variants)) ** 12).T[..., None]
    steps = np.floor(255 * ((1 - doubt) * certain + doubt * expected))
    steps[..., 2] += 255 - steps.sum(2)
    return steps / 255


def write_bgen(path, probabilities, chromosome="01", *, ids=(), names=None, bits=8, index=False, first=0, start=0):
    """Variant j is `rs{first + j}`, at position start + 1000 (j + 1). The library always writes an index."""
    with bgen.BgenWriter(path, probabilities.shape[1], samples=list(ids), compression="zlib") as writer:
        for j, own in enumerate(probabilities):
            name = names[j] if names else f"rs{first + j}"
            writer.add_variant(
                f"v{first + j}", name, chromosome, start + 1000 * (j + 1), ["A", "G"], own, bit_depth=bits
            )
    if not index:
        path.with_name(f"{path.name}.bgi").unlink()
    return path


def write_sample(path, ids):
    path.write_text("ID_1 ID_2 missing\n0 0 0\n" + "".join(f"{one} {one} 0\n" for one in ids))
    return path


def write_table(path, rng, ids, effect):
    """In another order than `ids`. Returns it in theirs."""
    e, age = rng.standard_normal((2, len(ids)))
    y = 0.4 * effect * e + 0.3 * age + rng.standard_normal(len(ids))
    table = pd.DataFrame({"FID": ids, "IID": ids, "y": y, "ill": 1 * (y > 0.5), "e": e, "age": age})
    table.iloc[::-1].to_csv(path, sep="\t", index=False)
    return table


def write_vcf(path, records, samples):
    """A record is its fields, with blanks between them."""
    lines = ["##fileformat=VCFv4.2", *(f"##contig=<ID={name}>" for name in ("1", "2", "X"))]
    lines += ['##FILTER=<ID=LowQual,Description="">', '##FILTER=<ID=GENOTYPED,Description="">']
    for key, number, kind in (("GT", 1, "String"), ("DS", "A", "Float"), ("HDS", ".", "Float")):
        lines.append(f'##FORMAT=<ID={key},Number={number},Type={kind},Description="">')
    rows = [f"#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT {' '.join(samples)}", *records]
    path.write_text("\n".join([*lines, *(row.replace(" ", "\t") for row in rows), ""]))
    return path


def write_indexed(vcf, target, suffix=".csi"):
    reader = cyvcf2.VCF(str(vcf))
    writer = cyvcf2.Writer(str(target), reader, "wb" if target.suffix == ".bcf" else "wz")
    for record in reader:
        writer.write_record(record)
    writer.close()
    write_index(target, suffix)
    return target


def write_index(path, suffix=".csi"):
    """cyvcf2 has no call for this, but its copy of htslib has."""
    assert ctypes.CDLL(cyvcf2.cyvcf2.__file__).bcf_index_build(bytes(path), 14 if suffix == ".csi" else 0) == 0
