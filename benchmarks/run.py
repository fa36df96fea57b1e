"""Times gxeflow beside the tools that it replaces on this machine, and checks that the answers agree.

python benchmarks/run.py FOLDER [NAME ...]
"""

import argparse
import os
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from baseline import FirstBlock, load_gpuls, whole_steps
from runs import CORES, Lines, Tools, plan_of
from time_beyond import exome_sets, further_tests, scores_against_plink
from time_blocks import devices, dry_run, fused_ranks, one_gpu, redundant, scaling, staged_block, whole_run
from time_designs import designs
from time_features import features_on_cpu
from time_imputed import imputed_against_plink, imputed_on_gpu, many_variants
from time_parts import parts_on_cpu, parts_on_gpu
from time_pooling import ten_cohorts
from time_relatives import biobank_kinship, kinship_against_plink, related_study
from time_report import large_report
from time_robust import robust_on_gpu, shared_traits
from time_scans import diseases_on_cpu, scan_against_plink
from time_study import binary_scan, dense_study, genome_studies, study_plan, whole_study

ON_CPU = [study_plan, whole_run, fused_ranks, scaling, dry_run, scan_against_plink, shared_traits, large_report]
ON_CPU += [imputed_against_plink, many_variants, kinship_against_plink, parts_on_cpu, ten_cohorts, diseases_on_cpu]
ON_CPU += [features_on_cpu, further_tests, scores_against_plink, exome_sets]
ON_GPU = [genome_studies, designs, whole_study, binary_scan, dense_study, robust_on_gpu, imputed_on_gpu]
ON_GPU += [devices, one_gpu, staged_block, redundant, biobank_kinship, related_study, parts_on_gpu]
SHARED = Path(__file__).parents[2] / "shared"
# Each library reads its own when it is loaded.
AVX2_ONLY = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def main() -> None:
    known: dict[str, Callable[[Path, Tools], Lines]] = {run.__name__: run for run in ON_CPU + ON_GPU}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the cohorts: 10 GB, or 120 GB for all that need a GPU")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}; default: all that can run here")
    parser.add_argument("--gpuls", type=Path, default=SHARED / "baseline/gpuls.py")
    parser.add_argument("--make-biobank", type=Path, default=SHARED / "tools/make_biobank.py")
    parser.add_argument("--avx2", action="store_true", help="hold gxeflow and the baselines to AVX2")
    parser.add_argument("--whole-steps", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    if options.avx2 and not AVX2_ONLY.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | AVX2_ONLY)
    folder, tools = options.folder.absolute(), Tools(options.gpuls.absolute(), options.make_biobank.absolute())
    if options.whole_steps:  # in a process of its own, so that its memory can be measured
        found = whole_steps(load_gpuls(tools.gpuls), FirstBlock(plan_of(folder / "benchmark.yaml")))
        (folder / "answers.pickle").write_bytes(pickle.dumps(found))
        return
    card = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    instructions = torch.backends.cpu.get_cpu_capability()
    print(f"{CORES} cores {processor} with {instructions}, {card or 'no GPU'}, torch {torch.__version__}")
    for name in options.names or [run.__name__ for run in ON_CPU + ON_GPU * bool(card)]:
        for line in known[name](folder, tools):
            print(f"{name}: {line}", flush=True)


if __name__ == "__main__":
    main()
