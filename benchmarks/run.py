"""Times gxeflow beside the tools that it replaces on this machine, and checks that the answers agree.

python benchmarks/run.py FOLDER [NAME ...]
"""

import argparse
import pickle
import re
from collections.abc import Callable
from pathlib import Path

import torch
from baseline import FirstBlock, load_gpuls, whole_steps
from runs import CORES, Lines, plan_of
from time_blocks import conversion, devices, dry_run, fused_ranks, one_gpu, redundant, scaling, staged_block, whole_run
from time_report import large_report
from time_robust import robust_on_gpu, shared_traits
from time_scans import binary_on_gpu, scan_against_plink, scan_on_gpu

ON_CPU = [whole_run, fused_ranks, scaling, conversion, dry_run, scan_against_plink, shared_traits, large_report]
ON_GPU = [devices, one_gpu, staged_block, scan_on_gpu, binary_on_gpu, robust_on_gpu, redundant]


def main() -> None:
    known: dict[str, Callable[[Path, Path], Lines]] = {run.__name__: run for run in ON_CPU + ON_GPU}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the cohorts: 10 GB, or 50 GB with a GPU")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}; default: all that can run here")
    parser.add_argument("--gpuls", type=Path, default=Path(__file__).parents[2] / "shared/baseline/gpuls.py")
    parser.add_argument("--whole-steps", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    folder, gpuls = options.folder.absolute(), options.gpuls.absolute()
    if options.whole_steps:  # in a process of its own, so that its memory can be measured
        found = whole_steps(load_gpuls(gpuls), FirstBlock(plan_of(folder / "benchmark.yaml")))
        (folder / "answers.pickle").write_bytes(pickle.dumps(found))
        return
    card = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    print(f"{CORES} cores {processor}, {card or 'no GPU'}, torch {torch.__version__}")
    for name in options.names or [run.__name__ for run in ON_CPU + ON_GPU * bool(card)]:
        for line in known[name](folder, gpuls):
            print(f"{name}: {line}", flush=True)


if __name__ == "__main__":
    main()
