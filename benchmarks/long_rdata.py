"""Convert an RData matrix of more than 2**31 entries, and check the store and the peak memory.

R writes the file, for which it needs 9 GB of memory. The folder needs 2 GB, and is left as it was found.

    python benchmarks/long_rdata.py FOLDER
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from gxeflow.genotypes.reader import Store

MEMORY_LIMIT = 1e9
PANEL = 251  # variants that repeat; a prime, so that an offset that wraps at 2**31 or 2**32 shows

WRITE = """
arguments <- commandArgs(TRUE)
n <- as.integer(arguments[1]); m <- as.integer(arguments[2])
panel <- matrix(as.integer(readBin(arguments[3], "raw", file.size(arguments[3]))), n)
panel[panel == 3L] <- NA
genotypes <- matrix(0L, n, m, dimnames = list(paste0("s", seq_len(n)), paste0("v", seq_len(m))))
for (j in seq_len(m)) genotypes[, j] <- panel[, (j - 1) %% ncol(panel) + 1]
save(genotypes, file = arguments[4], compress = "gzip", compression_level = 1)
"""
# VmHWM is this program's own peak, where the resource module's may be inherited from its parent.
CONVERT = """
import sys
from pathlib import Path
from gxeflow.io.convert import convert
convert(Path(sys.argv[1]), Path(sys.argv[2]))
print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def random_panel(n_samples: int) -> np.ndarray:
    """[variants, samples] calls, with 3 for missing."""
    rng = np.random.default_rng(1)
    calls = rng.binomial(2, rng.uniform(0.01, 0.5, (PANEL, 1)), (PANEL, n_samples))
    return np.where(rng.random(calls.shape) < 0.01, 3, calls).astype(np.uint8)


def check_store(path: Path, panel: np.ndarray, n_variants: int) -> None:
    expected = np.where(panel == 3, np.nan, panel).astype(np.float32)
    store = Store(path)
    assert (store.n_variants, store.variants.ids[-1]) == (n_variants, f"v{n_variants}")
    np.testing.assert_array_equal(store.values(np.arange(0, PANEL)), expected)
    first = store.read(np.arange(PANEL))
    for start in range(0, n_variants, PANEL):
        packed = store.read(np.arange(start, min(start + PANEL, n_variants)))
        np.testing.assert_array_equal(packed, first[: len(packed)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--samples", type=int, default=50_000)
    parser.add_argument("--variants", type=int, default=43_200)
    options = parser.parse_args()
    n_samples, n_variants = options.samples, options.variants
    options.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        calls, source, target = (Path(folder, name) for name in ("panel", "genotypes.RData", "store.h5"))
        panel = random_panel(n_samples)
        panel.tofile(calls)
        command = ["Rscript", "-", str(n_samples), str(n_variants), calls, source]
        subprocess.run(command, input=WRITE, text=True, check=True)
        start = time.perf_counter()
        peak = 1024 * int(subprocess.check_output([sys.executable, "-c", CONVERT, source, target]))
        seconds = time.perf_counter() - start
        check_store(target, panel, n_variants)
        entries = n_samples * n_variants
        print(f"{n_samples:,} × {n_variants:,} = {entries:,} entries ({entries / 2**31:.3f} × 2³¹), all as written")
        print(f"RData {source.stat().st_size / 1e6:,.0f} MB, store {target.stat().st_size / 1e6:,.0f} MB")
        print(f"Converted in {seconds:.0f} s, with a peak of {peak / 1e6:.0f} MB")
    if peak >= MEMORY_LIMIT:
        sys.exit("The peak is not under 1 GB")


if __name__ == "__main__":
    main()
