"""The compiled loops that follow up a biobank's leads, against plain NumPy."""

import numpy as np
import pytest

from gxeflow.analyses.scan import centred
from gxeflow.genotypes import encoding

RUNS = [slice(0, 700), slice(700, 701), slice(701, 1803)]


@pytest.mark.parametrize("compile_from", [0, 10**9])
@pytest.mark.parametrize(("dtype", "has_doses", "n_weights"), [(np.float32, False, 2), (np.float64, True, 1)])
def test_sums_by_stratum(monkeypatch, compile_from, dtype, has_doses, n_weights):
    rng, n = np.random.default_rng(0), RUNS[-1].stop
    values = np.vstack([rng.binomial(2, [[0.01], [0.5], [0.97]], (3, n)), rng.normal(40, 3, (1, n))]).astype(dtype)
    values[rng.random(values.shape) < 0.05] = np.nan
    values[0, RUNS[1]] = np.nan
    doses = rng.choice([0.5, 1], n) if has_doses else None
    x, weights, residual = rng.standard_normal((n, 7)), rng.random((n_weights, n)), rng.standard_normal(n)
    monkeypatch.setattr(centred, "COMPILE_FROM_ENTRIES", compile_from)
    own = centred.Centred(values, RUNS, doses)
    found = own.moments(x, weights, residual)
    for number, run in enumerate(RUNS):
        part = np.ma.masked_invalid(values[:, run].astype(float))
        z = (part - part.mean(1, keepdims=True)).filled(0) * (doses[run] if has_doses else 1)
        assert own.called(residual > 0)[:, number].tolist() == part[:, residual[run] > 0].count(1).tolist()
        np.testing.assert_allclose(found.scores[:, number], z @ residual[run], atol=1e-9)
        np.testing.assert_allclose(found.squares[..., number], weights[:, run] @ (z**2).T, atol=1e-9)
        np.testing.assert_allclose(found.products[:, :, number], (z * weights[:, None, run]) @ x[run], atol=1e-9)


@pytest.mark.parametrize("n", [1001, 70_001])
@pytest.mark.parametrize("share", [0.1, 0.9])
def test_some_samples_are_unpacked_in_their_order(n, share):
    rng = np.random.default_rng(1)
    values, samples = rng.choice([0, 1, 2, np.nan], (3, n)), rng.permutation(n)[: int(share * n)]
    found = encoding.unpack_some(encoding.pack_codes(encoding.to_codes(values)), samples)
    np.testing.assert_array_equal(found, values[:, samples])
