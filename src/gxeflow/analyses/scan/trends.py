"""How the interactions go with the main effects, and with the effects on the exposure, in the rest of the genome.

Amplification, or a change of scale, gives every variant an interaction of a times its main effect. An unmeasured cause
of a heritable exposure gives one of c times its effect on the exposure. The other autosomes show a and c, and a
variant's *excess* is its interaction beyond the first.
"""

from collections import Counter
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gxeflow.analyses.ancestry import NOT_AUTOSOMES
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.statistics import log_chi2_tails
from gxeflow.arrays import Floats, Integers
from gxeflow.genotypes.blocks import CONTIGS, Labels

GROUPS = 100  # of consecutive variants, whose spread gives a slope's standard error
KEPT_APART, PIECE = 2048, 64
PARTS = 10  # of a lone chromosome. Each takes its slopes from those that do not touch it
KNOWN_TO = 0.2  # the largest standard error of an a that counts as known, for a deviation of the exposure
USUAL_A = 0.5  # the spread of those that are not known


class Slopes(NamedTuple):
    """a and c with their standard errors, as [..., terms], for a unit of the exposure. An unknown one is 0 ± ∞."""

    a: Floats
    se_a: Floats
    c: Floats
    se_c: Floats


def shrunk(slope: Floats, se: Floats, prior: Floats) -> tuple[Floats, Floats]:
    """Weigh an estimate against a prior about 0, and give the result with its spread."""
    trust = 1 / (1 + (se / prior) ** 2)
    return trust * slope, prior * np.sqrt(1 - trust)


class Trends:
    """Takes any of a scan's runs of variants, in order, and then serves all. `deviations` are those of the terms."""

    def __init__(self, deviations: Floats) -> None:
        self.deviations = deviations
        self._sizes = Counter[str]()  # of the autosomes, in the order in which they came
        self._names: list[str] = []  # of each run
        self._starts, self._sums = [np.empty(0, np.int64)], [np.empty((4, 0, len(deviations)))]
        self._offsets, self._chromosomes = {0: 0}, dict[int, str]()  # by run
        self._known: dict[str | int, Slopes] = {}

    def add(self, run: int, labels: Labels, results: ScanResults) -> None:
        if not len(results) or (name := _chromosome(labels)) in NOT_AUTOSOMES or not hasattr(results, "beta"):
            return
        gamma, beta, se_beta, cov, alpha, se_alpha, se = (
            _by_term(results, array)
            for array in ("beta", "beta_g", "se_g", "cov_g_gxe", "beta_exposure", "se_exposure", "se")
        )
        # The products and the squares, less what noise adds to them.
        parts = np.broadcast_arrays(gamma * beta - cov, beta**2 - se_beta**2, gamma * alpha, alpha**2 - se_alpha**2)
        terms = np.array(parts) / se**2
        self._offsets[run], places = self._sizes[name], self._sizes[name] + np.arange(len(results))
        # Variants are added up in pieces that depend only on their places, so the blocks' sizes change nothing.
        starts, firsts = np.unique(np.where(places < KEPT_APART, places, places // PIECE * PIECE), return_index=True)
        self._sizes[name] += len(results)
        self._names.append(name)
        self._starts.append(starts)
        self._sums.append(np.add.reduceat(np.where(np.isfinite(terms), terms, 0), firsts, axis=1))

    def _parts(self, run: int, rows: Integers) -> Integers:
        """Give the part of a lone chromosome that each row of a run lies in."""
        offset = self._offsets[max(earlier for earlier in self._offsets if earlier <= run)]
        return (offset + rows) * PARTS // max(1, self._sizes.total())

    @cached_property
    def _pieces(self) -> tuple[Integers, Integers, Floats]:
        """The number of each piece's chromosome, its first place there, and its sums [4 × terms, pieces]."""
        numbers = np.repeat([list(self._sizes).index(name) for name in self._names], list(map(len, self._starts[1:])))
        sums = np.hstack(self._sums).swapaxes(1, 2).reshape(4 * len(self.deviations), -1)
        return numbers.astype(np.int64), np.concatenate(self._starts), sums

    def _from(self, name: str, part: int | None) -> Slopes:
        numbers, places, sums = self._pieces
        sizes = np.array([size * (part is not None or other != name) for other, size in self._sizes.items()], np.int64)
        places, total = places + (sizes.cumsum() - sizes)[numbers], max(1, sizes.sum())
        chosen = sizes[numbers] > 0 if part is None else np.abs(places * PARTS // total - part) > 1
        groups = places[chosen] * GROUPS // total
        grouped = np.array([np.bincount(groups, own[chosen], GROUPS) for own in sums], float).T.reshape(GROUPS, 4, -1)
        tops, bottoms = grouped[:, ::2], grouped[:, 1::2]
        is_known = bottoms.sum(0) > 0
        weight = np.where(is_known, bottoms.sum(0), 1)
        slopes = tops.sum(0) / weight * is_known
        # Where one locus decides the slope, the groups show none of that locus's own noise.
        errors = np.maximum(np.linalg.norm(tops - slopes * bottoms, axis=0) / weight, weight**-0.5)
        errors = np.where(is_known, errors, np.inf)
        return Slopes(slopes[0], errors[0], slopes[1], errors[1])

    def of_variant(self, run: int, row: int) -> Slopes:
        """Give the slopes of a variant whose run has been `completed`."""
        return self._elsewhere(self._chromosomes[run], int(self._parts(run, np.array(row))))

    def _elsewhere(self, name: str, part: int) -> Slopes:
        is_alone = name not in NOT_AUTOSOMES and len(self._sizes) < 2
        if (key := part if is_alone else name) not in self._known:
            self._known[key] = self._from(name, part if is_alone else None)
        return self._known[key]

    def completed(self, run: int, labels: Labels, results: ScanResults) -> ScanResults:
        """Add each variant's tests of its excess, and of its effect on the exposure."""
        if not len(results) or not hasattr(results, "beta"):
            return results
        name = self._chromosomes[run] = _chromosome(labels)
        parts, places = np.unique(self._parts(run, np.arange(len(results))), return_inverse=True)
        a, se_a = np.array([self._elsewhere(name, part)[:2] for part in parts.tolist()]).swapaxes(0, 1)
        is_known = se_a * self.deviations <= KNOWN_TO
        a, se_a = np.where(is_known, [a, se_a], shrunk(a, se_a, USUAL_A / self.deviations))[:, places]
        beta, se_beta, cov = (_by_term(results, array) for array in ("beta_g", "se_g", "cov_g_gxe"))
        variance = results.se**2 - 2 * a * cov + (a * se_beta) ** 2 + (se_a * beta) ** 2
        excess = (results.beta - a * beta) ** 2 / np.where(variance > 0, variance, np.nan)
        on_exposure = (_by_term(results, "beta_exposure") / _by_term(results, "se_exposure")) ** 2
        return results.with_arrays(
            log_p_excess=log_chi2_tails(excess, 1), log_p_exposure=log_chi2_tails(on_exposure, 1)
        )


def _by_term(results: ScanResults, array: str) -> Floats:
    return results.get(array).reshape(len(results), -1)


def _chromosome(labels: Labels) -> str:
    names = labels.get("chromosome")
    return "" if names is None else str(names[0]) if (names == names[0]).all() else CONTIGS
