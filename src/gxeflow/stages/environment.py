"""The environment of a job, which the numerical libraries read when they are imported."""

import os

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
TUNING = {
    "GOMP_SPINCOUNT": "5000",  # torch's idle threads would otherwise take the cores from the compiled loops
    "THP_MEM_ALLOC_ENABLE": "1",  # huge pages for large tensors
}


def job_environment(threads: int) -> dict[str, str]:
    return TUNING | os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads))


def job_threads() -> int:
    return int(os.environ.get(THREAD_VARIABLES[0], 1))
