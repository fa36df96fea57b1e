"""Writes an imputed cohort in UK Biobank's layout: 8-bit BGEN files without IDs, one .sample, and a table.

python benchmarks/imputed.py FOLDER --samples 325992 --variants 60000

Compressing a variant takes far longer than scanning it, so only the first `--distinct` are simulated. The rest
repeat those under other names, which neither gxeflow nor PLINK 2 can profit from.
"""

import argparse
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

COVARIATES = [f"c{number}" for number in range(12)]
SAMPLE_FILE = "cohort.sample"


def probabilities(n_samples: int, seed: int) -> bytes:
    """One variant's block. Most haplotypes are certain, and the others are as likely to be right as they claim."""
    rng = np.random.default_rng(seed)
    frequency, unsure = 0.012 + 0.488 * rng.random() ** 2, rng.beta(1, 12)
    chances = (rng.random((2, n_samples)) < frequency).astype(float)
    is_unsure = rng.random(chances.shape) < unsure
    chances[is_unsure] = rng.beta(frequency, 1 - frequency, is_unsure.sum())
    none = np.rint(255 * (1 - chances).prod(0))
    one = 255 - none - np.minimum(np.rint(255 * chances.prod(0)), 255 - none)
    header = struct.pack("<IHBB", n_samples, 2, 2, 2) + b"\x02" * n_samples + b"\x00\x08"
    data = header + np.column_stack([none, one]).astype(np.uint8).tobytes()
    packed = zlib.compress(data)
    return struct.pack("<II", len(packed) + 4, len(data)) + packed


def write_cohort(folder: Path, n_samples: int, n_variants: int, n_traits: int, files: int, distinct: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        blocks = list(pool.map(probabilities, [n_samples] * distinct, range(distinct)))
    for number, own in enumerate(np.array_split(np.arange(n_variants), files), 1):
        with (folder / f"chr{number}.bgen").open("wb") as file:
            file.write(struct.pack("<4I4sI", 20, 20, len(own), n_samples, b"bgen", 2 << 2 | 1))
            for place, variant in enumerate(own.tolist()):
                names = (f"{number}:{100 * place + 1}_A_G", f"rs{variant + 1}", f"{number:02}")
                file.write(b"".join(struct.pack("<H", len(name)) + name.encode() for name in names))
                file.write(struct.pack("<IHIcIc", 100 * place + 1, 2, 1, b"A", 1, b"G") + blocks[variant % distinct])
    ids = [str(1_000_000 + number) for number in range(n_samples)]
    (folder / SAMPLE_FILE).write_text("ID_1 ID_2 missing\n0 0 0\n" + "".join(f"{one} {one} 0\n" for one in ids))
    _write_table(folder / "traits.tsv", ids, n_traits)


def _write_table(path: Path, ids: list[str], n_traits: int) -> None:
    """No trait depends on the variants. Beyond the first eight, each lacks its own share of up to 30%."""
    rng, names = np.random.default_rng(0), ["e", *COVARIATES, *(f"y{number}" for number in range(n_traits))]
    spelt = np.array([f"{value:.4f}" for value in rng.standard_normal(100_000)] + ["NA"], dtype=object)
    cells = rng.integers(len(spelt) - 1, size=(len(ids), len(names)))
    gappy = cells[:, 1 + len(COVARIATES) + 8 :]
    gappy[rng.random(gappy.shape) < np.linspace(0.01, 0.3, gappy.shape[1])] = -1
    with path.open("w") as file:
        file.write("\t".join(["FID", "IID", *names]) + "\n")
        file.writelines("\t".join([one, one, *spelt[row]]) + "\n" for one, row in zip(ids, cells, strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    for option, default in {"samples": 30_000, "variants": 40_000, "traits": 8, "files": 1, "distinct": 1000}.items():
        parser.add_argument(f"--{option}", type=int, default=default, help="default: %(default)s")
    write_cohort(*vars(parser.parse_args()).values())
