"""The compiled loops that follow up a biobank's leads, against plain NumPy."""

import numpy as np
import pytest

from gxeflow.analyses.scan import centred
from gxeflow.genotypes import encoding

RUNS = [slice(0, 700), slice(700, 701), slice(701, 1803)]


@pytest.mark.parametrize(("are_packed", "compile_from"), [(False, 0), (False, 10**9), (True, 0)])
@pytest.mark.parametrize(("has_doses", "n_weights"), [(False, 2), (True, 1)])
def test_sums_by_stratum(monkeypatch, are_packed, compile_from, has_doses, n_weights):
    rng, n = np.random.default_rng(0), RUNS[-1].stop
    values = rng.binomial(2, [[0.01], [0.5], [0.97], [0.3]], (4, n)).astype(np.float32)
    values[3] = values[3] if are_packed else rng.normal(40, 3, n)
    values[rng.random(values.shape) < 0.05] = np.nan
    values[0, RUNS[1]] = values[:, 5] = np.nan
    doses = rng.choice([0.5, 1], n) if has_doses else None
    x, weights, residual = rng.standard_normal((n, 7)), rng.random((n_weights, n)), rng.standard_normal(n)
    monkeypatch.setattr(centred, "COMPILE_FROM_ENTRIES", compile_from)
    own = centred.Centred(values, RUNS, doses)
    if are_packed:
        in_file, places = np.zeros((4, n + 9)), rng.permutation(n + 9)[:n]
        in_file[:, places], in_file[:, places[5]], places[5] = values, 1, -1
        own = centred.CentredCalls(encoding.pack_codes(encoding.to_codes(in_file)), places, RUNS, doses)
    found = own.moments(x, weights, residual)
    for number, run in enumerate(RUNS):
        part = np.ma.masked_invalid(values[:, run].astype(float))
        z = (part - part.mean(1, keepdims=True)).filled(0) * (doses[run] if has_doses else 1)
        chosen = part[:, residual[run] > 0]
        np.testing.assert_allclose(own.totals(residual > 0)[..., number], [chosen.count(1), chosen.filled(0).sum(1)])
        np.testing.assert_allclose(own.written_out()[:, run], z, atol=1e-12)
        np.testing.assert_allclose(own.one(2).written_out()[0, run], z[2], atol=1e-12)
        # Packed calls have a gap's value, and the products with X, in float32.
        narrow, wide = (1e-6, 1e-4) if are_packed else (1e-9, 1e-9)
        np.testing.assert_allclose(found.scores[:, number], z @ residual[run], atol=narrow)
        np.testing.assert_allclose(found.squares[..., number], weights[:, run] @ (z**2).T, atol=1e-9)
        np.testing.assert_allclose(found.products[:, :, number], (z * weights[:, None, run]) @ x[run], atol=wide)


@pytest.mark.parametrize("n", [1001, 70_001])
@pytest.mark.parametrize("share", [0.1, 0.9])
def test_some_samples_are_unpacked_in_their_order(n, share):
    rng = np.random.default_rng(1)
    values, samples = rng.choice([0, 1, 2, np.nan], (3, n)), rng.permutation(n)[: int(share * n)]
    found = encoding.unpack_some(encoding.pack_codes(encoding.to_codes(values)), samples)
    np.testing.assert_array_equal(found, values[:, samples])
