"""The work of each rule, as a function from files to files that takes its task and its `Scope`, and nothing else.

This module has only the environment of a job, which must be set before the numerical libraries are imported.
"""

import os

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
TUNING = {"THP_MEM_ALLOC_ENABLE": "1"}  # huge pages for large tensors


def job_environment(threads: int) -> dict[str, str]:
    return TUNING | os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads))
