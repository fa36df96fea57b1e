"""What a scan comes to, gathered as its blocks go by: lead variants, inflation and the points of its plots."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from gxeflow.analyses.scan import NullDesign, ScanResults, Withheld
from gxeflow.analyses.scan.gwas_ssf import LABEL_COLUMNS, REASONS
from gxeflow.arrays import Floats
from gxeflow.files.records import stored_as
from gxeflow.files.tsv import p_value_text
from gxeflow.wording import counted

CELLS_ACROSS, CELLS_UP = 900, 120
GAP_SHARE = 0.004  # of the genome, between chromosomes
QUANTILES = 600
NOTABLE_INFLATION = 1.2  # beyond twice λ's own standard error, which is about 2.5 / √tests
Test = tuple[str, str | None]
LEAD_COLUMNS = (
    *("trait", "exposure", "test", "contrast", "id", "chromosome", "base_pair_location"),
    *("effect_allele", "other_allele", "effect_allele_frequency", "beta", "standard_error", "beta_g", "se_g"),
    *("cov_g_gxe", "p_value", "neg_log_10_p_value", "n_clumped"),
)
INFLATION_COLUMNS = ("trait", "exposure", "test", "contrast", "maf", "n_variants", "lambda")
FREQUENCY_BANDS = ((0, 0.01), (0.01, 0.05), (0.05, 0.2), (0.2, 0.5))


@stored_as("ScanPoints")
@dataclass(frozen=True)
class ScanPoints:
    """`manhattan` is [2, points]: a place along the genome, and the interaction's −log10 p.

    Chromosome k lies between `edges[k]` and `edges[k + 1]`. `quantiles` has each test's expected and observed
    −log10 p.
    """

    manhattan: Floats
    chromosomes: list[str]
    edges: Floats
    quantiles: Mapping[str, Floats]


class Findings:
    def __init__(self, design: NullDesign, lead_p: float) -> None:
        self._contrasts, self._exposures = design.contrasts, design.typical_exposures()
        self._threshold = math.log(lead_p)
        self._places: list[tuple[str, Floats]] = []
        self._log_p: dict[Test, list[Floats]] = defaultdict(list)
        self._hits: dict[Test, list[tuple[float, dict[str, Any]]]] = defaultdict(list)
        self._frequencies: list[Floats] = []
        self._withheld_hits: list[str] = []
        self.withheld: Counter[str] = Counter()

    def add(self, labels: Mapping[str, Any], results: ScanResults) -> None:
        self._frequencies.append(results.frequency.copy())
        self.withheld.update(REASONS[reason] for reason in results.withheld[results.withheld != Withheld.NO].tolist())
        may_be_hit = (results.log_p_marginal <= self._threshold) | (results.withheld == Withheld.UNCONVERGED)
        by_refit = np.isin(results.withheld, [Withheld.NO_CARRIERS, Withheld.UNCONVERGED])
        self._withheld_hits += labels["id"][by_refit & may_be_hit].tolist()
        positions = labels.get("position", np.full(len(results.frequency), np.nan)).astype(float)
        self._places.append((labels["chromosome"][0] if "chromosome" in labels else "", positions))
        self._log_p["marginal", None].append(results.log_p_marginal.copy())
        single = 0 if len(self._contrasts) == 1 else None
        tests = [(("interaction", name), results.log_p[:, term], term) for term, name in enumerate(self._contrasts)]
        overall = [(("interaction", "all"), results.log_p_all, None)] if single is None else []
        for test, log_p, term in (*tests, *overall, (("joint", None), results.log_p_joint, single)):
            self._log_p[test].append(log_p.copy())
            for index in np.flatnonzero(log_p <= self._threshold).tolist():
                effects = {"effects": _effects(results, index, self._exposures)}
                self._hits[test].append((float(log_p[index]), _row(labels, results, index, term) | effects))

    def points(self) -> ScanPoints:
        tests = [("interaction", None if len(self._contrasts) == 1 else "all"), ("joint", None), ("marginal", None)]
        return thin(self._places, {test[0]: np.concatenate(self._log_p[test]) for test in tests})

    def inflation(self) -> Iterator[dict[str, Any]]:
        for (test, contrast), parts in self._log_p.items():
            for band, count, factor in inflation(np.concatenate(parts), np.concatenate(self._frequencies)):
                yield {"test": test, "contrast": contrast, "maf": band, "n_variants": count, "lambda": factor}

    def warnings(self, inflation: Iterable[Mapping[str, Any]]) -> Iterator[str]:
        if 2 * self.withheld.total() > sum(map(len, self._frequencies)):
            yield f"the scan withholds most variants, chiefly as: {self.withheld.most_common(1)[0][0]}"
        if hits := self._withheld_hits:
            yield (
                f"{counted(len(hits), 'variant')} that may be hits, such as {hits[0]}, all but separate cases from "
                "controls and so have no test of the interaction; the withheld file has their marginal tests"
            )
        overall = [row for row in inflation if (row["test"], row["maf"]) == ("interaction", "all")]
        if any(row["lambda"] > NOTABLE_INFLATION + 5 / math.sqrt(row["n_variants"]) for row in overall):
            yield (
                f"the interaction tests are inflated, with λ over {NOTABLE_INFLATION}. Many true effects do that, "
                "and so do relatives and unmeasured ancestry"
            )

    def leads(self, distance: float) -> Iterator[dict[str, Any]]:
        for (test, contrast), hits in self._hits.items():
            log_p = np.array([value for value, _ in hits])
            chromosome = np.array([row.get("chromosome", "") for _, row in hits])
            position = np.array([row.get("base_pair_location", np.nan) for _, row in hits], dtype=float)
            position[(position == 0) | (chromosome == "0")] = np.nan  # as arrays write a probe that has no place
            for lead, size in clump(log_p, chromosome, position, distance):
                strength = {"p_value": p_value_text(hits[lead][0]), "neg_log_10_p_value": -hits[lead][0] / math.log(10)}
                yield {"test": test, "contrast": contrast, "n_clumped": size} | hits[lead][1] | strength


def _effects(results: ScanResults, index: int, exposures: Mapping[str, Floats]) -> list[tuple[str, float, float]]:
    """(exposure, the allele's effect there, its standard error). The covariance between contrasts is not kept."""
    effects = []
    for label, terms in exposures.items():
        variance = results.se_g[index] ** 2 + terms @ (2 * results.cov_g_gxe[index] + terms * results.se[index] ** 2)
        se = math.sqrt(variance) if len(terms) == 1 and variance >= 0 else math.nan
        effects.append((label, float(results.beta_g[index] + terms @ results.beta[index]), se))
    return effects


def _row(labels: Mapping[str, Any], results: ScanResults, index: int, term: int | None) -> dict[str, Any]:
    row = {column: labels[name].item(index) for name, column in LABEL_COLUMNS.items() if name in labels}
    numbers = {"effect_allele_frequency": results.frequency, "beta_g": results.beta_g, "se_g": results.se_g}
    if term is not None:
        by_term = {"beta": results.beta, "standard_error": results.se, "cov_g_gxe": results.cov_g_gxe}
        numbers |= {column: values[:, term] for column, values in by_term.items()}
    return row | {column: float(values[index]) for column, values in numbers.items()}


def inflation(log_p: Floats, frequency: Floats) -> Iterator[tuple[str, int, float]]:
    """(band of minor allele frequency, tests, λ). λ is that of the median p-value, as a χ² with one degree."""
    minor = np.minimum(frequency, 1 - frequency)
    bands = {f"{low:g}-{high:g}": (low < minor) & (minor <= high) for low, high in FREQUENCY_BANDS}
    for name, inside in {"all": np.ones(len(minor), dtype=bool), **bands}.items():
        if len(found := log_p[inside & ~np.isnan(log_p)]):
            yield name, len(found), float(chdtri(1, np.median(np.exp(found))) / chdtri(1, 0.5))


def clump(log_p: Floats, chromosome: NDArray[np.str_], position: Floats, distance: float) -> Iterator[tuple[int, int]]:
    """(lead, size of its clump), strongest first. A lead takes every free variant within `distance` of it.

    A variant with no position stands alone.
    """
    free = np.ones(len(log_p), dtype=bool)
    for lead in np.argsort(log_p, kind="stable").tolist():
        if free[lead]:
            near = free & (np.abs(position - position[lead]) <= distance)
            near[near] = chromosome[near] == chromosome[lead]
            near[lead] = True
            free &= ~near
            yield lead, int(near.sum())


def thin(places: Sequence[tuple[str, Floats]], log_p: Mapping[str, Floats]) -> ScanPoints:
    """`places` has each block's chromosome and positions, NaN if unknown, in the order of the tests' `log_p`."""
    by_chromosome: dict[str, list[Floats]] = {}
    for name, positions in places:
        by_chromosome.setdefault(name, []).append(positions)
    offsets = [np.concatenate(parts) for parts in by_chromosome.values()]
    if any(np.isnan(part).any() or np.ptp(part) == 0 < len(part) - 1 for part in offsets):
        offsets = [np.arange(float(len(part))) for part in offsets]
    offsets = [part - part.min() for part in offsets]
    gap = GAP_SHARE * max(1.0, sum(part.max() for part in offsets))
    edges = np.cumsum([0, *(part.max() + gap for part in offsets)])
    x = np.concatenate([part + edge + gap / 2 for part, edge in zip(offsets, edges, strict=False)])
    heights = {test: values / -math.log(10) for test, values in log_p.items()}
    x, y = (values[np.isfinite(heights["interaction"])] for values in (x, heights["interaction"]))
    cells = (CELLS_ACROSS * x / edges[-1]).round() * (CELLS_UP + 1) + (CELLS_UP * y / y.max(initial=8)).round()
    shown = np.unique(cells, return_index=True)[1]
    quantiles = {test: _quantiles(values[np.isfinite(values)]) for test, values in heights.items()}
    return ScanPoints(np.stack([x[shown], y[shown]]), list(by_chromosome), edges, quantiles)


def _quantiles(heights: Floats) -> Floats:
    """Evenly spaced on the plot's axis, which keeps every one of the strongest."""
    ranks = np.unique(np.geomspace(1, len(heights), QUANTILES).round()) if len(heights) else np.empty(0)
    return np.stack([-np.log10((ranks - 0.5) / max(1, len(heights))), -np.sort(-heights)[ranks.astype(int) - 1]])
