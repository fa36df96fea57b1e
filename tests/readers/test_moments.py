from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gxeflow.genotypes.encoding import count_calls, pack_codes, to_codes, unpack
from gxeflow.genotypes.moments import Moments


def exact_mean_and_variance(row):
    values = [Fraction(value) for value in row[~np.isnan(row)]]
    if not values:
        return np.nan, np.nan
    mean = sum(values) / len(values)
    return float(mean), float(sum((value - mean) ** 2 for value in values) / max(len(values) - 1, 1))


@pytest.mark.parametrize("seed", range(20))
def test_the_moments_are_exact_far_from_zero(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 50)
    values = rng.normal(size=(6, n)) + 10.0 ** rng.integers(1, 12, (6, 1))
    values[rng.random(values.shape) < np.linspace(0, 1, 6)[:, None]] = np.nan
    found = Moments.of_values(values)
    mean, variance = np.transpose([exact_mean_and_variance(row) for row in values])
    assert_allclose(found.mean, mean, rtol=1e-15)
    assert_allclose(found.variance, variance, rtol=1e-13)
    assert_array_equal(found.count, (~np.isnan(values)).sum(axis=1))
    assert_array_equal(found.minimum, np.fmin.reduce(values, axis=1))
    assert_array_equal(found.maximum, np.fmax.reduce(values, axis=1))


def test_a_constant_variant_has_no_variance_at_all():
    assert Moments.of_values(np.full((1, 10), 0.1)).variance[0] == 0


def test_files_of_different_samples_concatenate():
    parts = [Moments.of_values(np.array([row])) for row in ([1, np.nan], [0, 1, 2, np.nan])]
    assert_array_equal((joined := Moments.concatenate(parts)).count / joined.n_samples, [0.5, 0.75])


@pytest.mark.parametrize("use_numba", [False, True])
def test_counting_bits_agrees_with_decoding(use_numba):
    rng = np.random.default_rng(0)
    for n in (1, 2, 3, 4, 31, 32, 33, 1001):
        values = rng.choice([0, 1, 2, np.nan], (7, n))
        values[0], values[1] = np.nan, 2
        packed = pack_codes(to_codes(values))
        assert_array_equal(unpack(packed, n), values)
        counted = Moments.of_counts(count_calls(packed, n, use_numba=use_numba), n)
        direct = Moments.of_values(values)
        for name in ("count", "mean", "variance", "minimum", "maximum"):
            assert_allclose(getattr(counted, name), getattr(direct, name), rtol=1e-14)
