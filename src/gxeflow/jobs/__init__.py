"""The work of each rule, as a function from files to files that takes its task and its `Scope`, and nothing else.

This module has only the environment of a job, which must be set before the numerical libraries are imported.
"""

import os

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# Huge pages for large tensors, and a heap that keeps what a block has freed, as new pages are slow to get.
TUNING = {"THP_MEM_ALLOC_ENABLE": "1", "MALLOC_MMAP_THRESHOLD_": str(1 << 25), "MALLOC_TRIM_THRESHOLD_": str(1 << 27)}


def job_environment(threads: int) -> dict[str, str]:
    return TUNING | os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads))
