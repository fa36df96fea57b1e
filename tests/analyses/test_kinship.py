"""Kinship from the genotypes against its dense statement, and the survey for relatives and LD."""

from dataclasses import replace

import numpy as np
import pytest
from cohorts import DEVICES, variant_set

from gxeflow.analyses.ancestry.shared import find_shared
from gxeflow.analyses.kinship import find, measure, survey
from gxeflow.errors import InputError
from gxeflow.genotypes.autosomes import Ends
from gxeflow.linalg.allocation import Allocation
from gxeflow.simulation.cohort import mosaic_counts


def of_three_ancestries(rng, n, m):
    """Far apart, with some samples admixed and many rare variants."""
    common = np.exp(rng.uniform(np.log(0.005), np.log(0.5), m))
    own = rng.beta(common * 6, (1 - common) * 6, (3, m))
    return rng.binomial(2, rng.dirichlet([0.1] * 3, n) @ own).astype(np.float32)


def with_pairs(rng, matrix, shares):
    """Samples 2k and 2k + 1 are alike at a share of the variants, which is twice their kinship."""
    for pair, share in enumerate(shares):
        np.copyto(matrix[2 * pair], matrix[2 * pair + 1], where=rng.random(matrix.shape[1]) < share)
    return matrix


def dense_king(matrix):
    called, values = (~np.isnan(matrix)).astype(float), np.nan_to_num(matrix).astype(float)
    squares, mixed = values**2 @ called.T, (values == 1) @ called.T
    with np.errstate(divide="ignore", invalid="ignore"):
        return 0.5 - (squares + squares.T - 2 * values @ values.T) / (4 * np.minimum(mixed, mixed.T))


def found_in(matrix, allocation, lowest=0.0442):
    return find.find_pairs(variant_set(matrix).files, {"matrix": np.arange(len(matrix))}, lowest, allocation)


@pytest.mark.parametrize("device", [None, *DEVICES], ids=str)
@pytest.mark.parametrize("screened", [6000, 100_000])
def test_every_pair_above_the_cutoff_is_listed_with_its_kinship(device, screened, monkeypatch):
    """Without a device, bits are counted."""
    monkeypatch.setattr(find, "cpu_has_integer_products", lambda: False)
    monkeypatch.setattr(find, "TAIL_ALLOWANCE", 0)
    monkeypatch.setattr(find, "count_screened", lambda n_samples: screened)
    monkeypatch.setattr(find, "TILE_SAMPLES", dict.fromkeys(("cpu", "cuda"), 96))
    monkeypatch.setattr(measure, "SAMPLES_IN_TILE", 64)
    rng = np.random.default_rng(0)
    matrix = with_pairs(rng, of_three_ancestries(rng, 301, 20_001), [1, *np.linspace(0.05, 0.5, 120)])
    matrix[rng.random(matrix.shape) < rng.choice([0, 0.02, 0.4], (301, 1), p=[0.5, 0.45, 0.05])] = np.nan
    matrix[::3, np.nanmean(matrix, 0) > 0.9] = np.nan  # as on another array
    matrix[299], matrix[300] = np.nan, 0
    matrix = matrix[rng.permutation(301)]
    found, expected = found_in(matrix, Allocation((device,), (10**9,)) if device else Allocation()), dense_king(matrix)
    first, second = np.nonzero(np.triu(expected > 0.0442, 1))
    assert 40 < len(first) < 200 and (expected[first, second] < 0.05).any()
    np.testing.assert_array_equal([found.first, found.second], [first, second])
    np.testing.assert_allclose(found.kinship, expected[first, second], rtol=1e-12)
    np.testing.assert_array_equal(found.opposite, (np.abs(matrix[first] - matrix[second]) == 2).sum(1))


def test_uncertain_dosages_count_as_missing(monkeypatch):
    monkeypatch.setattr(find, "TAIL_ALLOWANCE", 0)
    rng = np.random.default_rng(1)
    calls = with_pairs(rng, of_three_ancestries(rng, 40, 700), [0.5, 0.9])
    doubt = rng.permuted(np.tile([0, 0, 0.05, 0.05, 0.05, 0.05, 0.05, 0.3], (700, 5)), axis=1).T
    found = found_in(calls + doubt * np.where(calls == 2, -1, 1), Allocation(), 0.15)
    expected = dense_king(np.where(doubt > 0.1, np.nan, calls))
    np.testing.assert_allclose(found.kinship, expected[np.triu(expected > 0.15, 1)])
    assert len(found.kinship) >= 2


def test_what_gives_no_kinship_is_refused(monkeypatch):
    rng = np.random.default_rng(2)
    with pytest.raises(InputError, match="other values than counts of alleles"):
        found_in(rng.standard_normal((20, 50)), Allocation())
    monkeypatch.setattr(find, "MOST_CANDIDATES", 10)
    with pytest.raises(InputError, match=r"samples.kinship`: over 10 pairs may be related"):
        found_in(with_pairs(rng, rng.binomial(2, 0.5, (50, 2000)), [1] * 11), Allocation())
    assert not found_in(rng.binomial(2, 0.5, (50, 20)), Allocation()).are_resolved


def imputed(rng, n, m):
    frequency, spread = rng.uniform(0.05, 0.5, m), 1 / rng.uniform(0.3, 0.99, m) - 1
    return rng.beta(frequency * spread, (1 - frequency) * spread, (2, n, m)).sum(0)


def with_repeats(rng, n, m):
    calls = rng.binomial(2, rng.beta(0.3, 3, m).clip(0.002, 0.5), (n, m))
    calls[:, ::25] = rng.random((n, m // 25)) < 0.97
    return calls


ROUGH = {
    "imputed": lambda rng: imputed(rng, 120, 8000),
    "collapsed repeats": lambda rng: with_repeats(rng, 120, 8000),
    "few variants": lambda rng: rng.binomial(2, rng.uniform(0.1, 0.5, 1000), (1500, 1000)),
    "inbred": lambda rng: 2 * rng.binomial(1, rng.uniform(0.1, 0.5, 4000), (120, 4000)),
    "coded 0 and 1": lambda rng: rng.binomial(1, rng.uniform(0.1, 0.9, 4000), (120, 4000)),
    "selfed": lambda rng: np.where(rng.random((120, 4000)) < 0.1, 1, 2 * rng.binomial(1, 0.4, (120, 4000))),
}


@pytest.mark.parametrize("kind", ROUGH)
def test_rough_genotypes_give_their_relatives_and_no_strangers(kind):
    matrix = ROUGH[kind](rng := np.random.default_rng(5)).astype(np.float32)
    assert not has_relatives(matrix) and not len(found_in(matrix, Allocation()).first)
    n_pairs = len(matrix) // 12
    found = found_in(with_pairs(rng, matrix, [1, 0.5] * n_pairs), Allocation())
    assert found.first.tolist() == list(range(0, 4 * n_pairs, 2)) == (found.second - 1).tolist()
    np.testing.assert_allclose(found.kinship.reshape(-1, 2).mean(0), [0.5, 0.25], atol=0.025)
    assert has_relatives(matrix)


def test_dosages_that_give_no_kinship_still_show_ancestry():
    rng, rows = np.random.default_rng(6), {"matrix": np.arange(200)}
    frequency = rng.uniform(0.3, 0.7, (2, 600))[rows["matrix"] % 2]
    matrix = rng.beta(4 * frequency, 4 * (1 - frequency), (2, 200, 600)).sum(0)
    assert not found_in(matrix, Allocation()).are_resolved and has_relatives(matrix) is None
    ends = Ends.of(variant_set(matrix).files)
    assert len(find_shared(ends, rows, np.empty((200, 0)), None, 600, Allocation()).explained) == 1


def has_relatives(matrix):
    ends = replace(Ends.of(variant_set(matrix).files), is_long=True)
    return survey.has_relatives(ends, {"matrix": np.arange(len(matrix))}, 2)


@pytest.mark.parametrize(("n", "m"), [(100, 600), (1500, 3000)])
def test_the_survey_tells_relatives_from_ancestry_and_ld(n, m):
    rng = np.random.default_rng(3)
    mixed = of_three_ancestries(rng, n, m)
    assert not has_relatives(mixed)
    assert not has_relatives(np.repeat(mixed[:, : m // 10], 10, axis=1))
    assert not has_relatives(np.vstack(list(mosaic_counts(rng, np.arange(n) % 3, m))).T)
    assert not has_relatives(with_pairs(rng, mixed, [0.5]))
    assert has_relatives(with_pairs(rng, mixed, [0.5] * (n // 6)))


def test_the_ld_score_counts_each_variants_copies():
    matrix = np.repeat(np.random.default_rng(4).binomial(2, 0.3, (600, 150)), 4, axis=1).astype(float)
    matrix[:, -4:] = 0
    assert survey.mean_ld_score([variant_set(matrix)], {"matrix": np.arange(600)}, 0.01) == pytest.approx(4, abs=0.1)
