"""The integer Grams for processors without VNNI."""

import numpy as np
import pytest
import torch

from gxeflow.arrays import spans
from gxeflow.linalg.hardware import cpu_has_avx2
from gxeflow.linalg.kernels import cpu


@pytest.mark.skipif(not cpu_has_avx2(), reason="needs AVX2")
@pytest.mark.parametrize("levels", [range(-3, 4), [3], [-3, 3]])
def test_grams_of_counts_are_exact(levels, monkeypatch):
    counts = np.random.default_rng(0).choice(levels, (96, 9984)).astype(np.int8)
    panels = [(rows, torch.zeros((rows.stop - rows.start, rows.stop), dtype=torch.float64)) for rows in spans(93, 32)]
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(cpu, "SMALLEST_SHARED_WORK", 0)
    cpu.add_counts_by_avx2(panels, torch.from_numpy(counts))
    exact = counts.astype(float) @ counts.astype(float).T
    for rows, panel in panels:
        np.testing.assert_array_equal(np.tril(panel, rows.start), np.tril(exact[rows, : rows.stop], rows.start))
