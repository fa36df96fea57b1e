"""The integer Grams for processors without VNNI."""

import numpy as np
import pytest
import torch

from gxeflow.linalg.kernels import cpu
from gxeflow.linalg.processor import cpu_has_avx2
from gxeflow.linalg.spans import spans


@pytest.mark.skipif(not cpu_has_avx2(), reason="needs AVX2")
@pytest.mark.parametrize("kind", ["counts", "extreme counts", "normal", "constant", "spikes"])
def test_avx2_grams_neither_overflow_nor_lose_more_than_they_say(kind, monkeypatch):
    rng, shape = np.random.default_rng(0), (96, 9984)
    values = {
        "counts": rng.integers(-3, 4, shape).astype(np.int8),
        "extreme counts": np.full(shape, 3, np.int8) * rng.choice(np.array([-1, 1], np.int8), (96, 1)),
        "normal": (rng.standard_normal(shape) * 10.0 ** rng.integers(-6, 6, (96, 1))).astype(np.float32),
        "constant": np.ones(shape, np.float32),
        "spikes": (rng.random(shape) < 3e-4) * rng.standard_normal(shape, np.float32),
    }[kind]
    panels = [(rows, torch.zeros((rows.stop - rows.start, rows.stop), dtype=torch.float64)) for rows in spans(93, 32)]
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(cpu, "SMALLEST_SHARED_WORK", 0)
    rounding = cpu.add_gram_by_avx2(panels, torch.from_numpy(values)).numpy()
    exact = values.astype(float) @ values.astype(float).T
    # The worst case is a run of 2,112 entries whose step is set by one spike.
    assert (rounding <= 1.001 * 2112 / 12 / 32_000**2 * exact.diagonal()).all()
    # Rounding moves a row by at most half a step in each entry, which is √3 times its typical size.
    allowed = np.sqrt(3 * np.outer(rounding, exact.diagonal()))
    for rows, panel in panels:
        error = np.tril(np.abs(panel.numpy() - exact[rows, : rows.stop]), rows.start)
        assert (error <= 1.01 * (allowed + allowed.T)[rows, : rows.stop]).all()
