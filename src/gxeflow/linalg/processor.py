"""Choosing the matrix product that this processor is fastest at."""

from functools import cache
from pathlib import Path
from typing import Literal

Arithmetic = Literal["integer", "bfloat16", "float32", "float16"]


@cache
def cpu_arithmetic() -> Arithmetic:
    try:
        features = set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return "float32"
    # Without VNNI, torch's int8 product is a plain loop, far slower than float32.
    if "avx512_vnni" in features:
        return "integer"
    return "bfloat16" if "bf16" in features else "float32"
