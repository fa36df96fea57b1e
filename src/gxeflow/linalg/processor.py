"""Choosing the matrix product that this processor is fastest at."""

from functools import cache
from pathlib import Path
from typing import Literal

Arithmetic = Literal["integer", "avx2", "bfloat16", "float32", "float16"]


@cache
def _features() -> set[str]:
    try:
        return set(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return set()


def cpu_has_integer_products() -> bool:
    """Without VNNI, torch's int8 product is a plain loop, far slower than float32."""
    return "avx512_vnni" in _features()


def cpu_has_avx2() -> bool:
    return "avx2" in _features()


def cpu_arithmetic() -> Arithmetic:
    """On matrix units one bfloat16 product beats three of int8. On vector units it is the other way round."""
    if _features() & {"amx_bf16", "bf16"}:
        return "bfloat16"
    if cpu_has_integer_products():
        return "integer"
    return "avx2" if cpu_has_avx2() else "float32"
