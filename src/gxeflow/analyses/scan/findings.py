"""What a scan comes to, gathered as its blocks go by: lead variants, inflation and the points of its plots."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses.rows import p_value_cells
from gxeflow.analyses.scan import NullDesign
from gxeflow.analyses.scan.gwas_ssf import LABEL_COLUMNS, REASONS, Tested
from gxeflow.analyses.scan.results import ScanResults, Withheld
from gxeflow.analyses.scan.spread import Distribution, ScanPoints, Skyline
from gxeflow.arrays import Flags, Floats
from gxeflow.genotypes.quality import POOR_INFO
from gxeflow.wording import UNEXPLAINED_INFLATION, counted

NOTABLE_INFLATION = 1.2  # beyond twice λ's own standard error, which is about 2.5 / √tests
Test = tuple[str, str | None]
LEAD_COLUMNS = (
    *("trait", "exposure", "test", "contrast", "id", "chromosome", "base_pair_location"),
    *("effect_allele", "other_allele", "effect_allele_frequency", "beta", "standard_error", "beta_g", "se_g"),
    *("cov_g_gxe", "p_value", "neg_log_10_p_value", "n_clumped"),
)
INFLATION_COLUMNS = ("trait", "exposure", "test", "contrast", "maf", "n_variants", "lambda")
FREQUENCY_BANDS = ((0, 0.01), (0.01, 0.05), (0.05, 0.2), (0.2, 0.5))


class Findings:
    def __init__(self, design: NullDesign, lead_p: float) -> None:
        self._contrasts, self._exposures = design.contrasts, design.typical_exposures()
        self._threshold = math.log(lead_p)
        self._skyline, self.n_variants, self._n_poor = Skyline(), 0, 0
        self._by_band: dict[Test, dict[str, Distribution]] = defaultdict(lambda: defaultdict(Distribution))
        self._hits: dict[Test, list[tuple[float, dict[str, Any]]]] = defaultdict(list)
        self._withheld_hits: list[str] = []
        self.withheld: Counter[str] = Counter()

    def add(self, labels: Mapping[str, Any], tested: Tested) -> None:
        if not len((results := tested.results).frequency):
            return
        self.n_variants += len(results.frequency)
        self._n_poor += int(((tested.info < POOR_INFO) & (results.withheld == Withheld.NO)).sum())
        self.withheld.update(REASONS[reason] for reason in results.withheld[results.withheld != Withheld.NO].tolist())
        may_be_hit = (results.log_p_marginal <= self._threshold) | (results.withheld == Withheld.UNCONVERGED)
        by_refit = np.isin(results.withheld, [Withheld.NO_CARRIERS, Withheld.UNCONVERGED])
        self._withheld_hits += labels["id"][by_refit & may_be_hit].tolist()
        positions = labels.get("position", np.full(len(results.frequency), np.nan)).astype(float)
        self._skyline.add(str(labels["chromosome"][0]) if "chromosome" in labels else "", positions, results.log_p_all)
        minor = np.minimum(results.frequency, 1 - results.frequency)
        bands = {f"{low:g}-{high:g}": (low < minor) & (minor <= high) for low, high in FREQUENCY_BANDS}
        self._spread(("marginal", None), results.log_p_marginal, bands)
        single = 0 if len(self._contrasts) == 1 else None
        tests = [(("interaction", name), results.log_p[:, term], term) for term, name in enumerate(self._contrasts)]
        overall: list[tuple[Test, Floats, None]] = [(("interaction", "all"), results.log_p_all, None)] * (
            single is None
        )
        if tested.log_p_exposures is not None:
            overall.append((("all exposures", None), tested.log_p_exposures, None))
        for test, log_p, term in (*tests, *overall, (("joint", None), results.log_p_joint, single)):
            self._spread(test, log_p, bands)
            for index in np.flatnonzero(log_p <= self._threshold).tolist():
                effects = {"effects": _effects(results, index, self._exposures)}
                self._hits[test].append((float(log_p[index]), _row(labels, results, index, term) | effects))

    def _spread(self, test: Test, log_p: Floats, bands: Mapping[str, Flags]) -> None:
        self._by_band[test]["all"].add(log_p)
        for band, inside in bands.items():
            self._by_band[test][band].add(log_p[inside])

    def points(self) -> ScanPoints:
        tests = [("interaction", None if len(self._contrasts) == 1 else "all"), ("joint", None), ("marginal", None)]
        return self._skyline.points({test[0]: self._by_band[test]["all"] for test in tests})

    def inflation(self) -> Iterator[dict[str, Any]]:
        for (test, contrast), bands in self._by_band.items():
            for band, found in bands.items():
                if found.count:
                    about = {"test": test, "contrast": contrast, "maf": band}
                    yield about | {"n_variants": found.count, "lambda": found.inflation()}

    def warnings(self, inflation: Iterable[Mapping[str, Any]], qc: Mapping[str, Any]) -> Iterator[str]:
        if self._n_poor and not qc["info"]:
            yield (
                f"the scan tests {counted(self._n_poor, 'badly imputed variant')}, with an info under {POOR_INFO}; "
                "`qc.info` would leave them out"
            )
        if 2 * self.withheld.total() > self.n_variants:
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
                strength = p_value_cells(hits[lead][0])
                yield {"test": test, "contrast": contrast, "n_clumped": size} | hits[lead][1] | strength


def unexplained_inflation(marginal: Mapping[str, Any], g: Mapping[str, Any], ld_score: float) -> Iterator[str]:
    """From a row of `inflation.tsv` and one of `variance.tsv`.

    Effects all over the genome raise the mean χ² by samples × G / independent variants, and the median by less.
    """
    independent = marginal["n_variants"] / ld_score
    explained, at_most = (np.clip(g[name], 0, 1) * g["n_samples"] / independent for name in ("estimate", "ci_high"))
    if marginal["lambda"] > NOTABLE_INFLATION + 2 * at_most + 7 / math.sqrt(independent):
        yield (
            f"{UNEXPLAINED_INFLATION}: their λ is {marginal['lambda']:.2f}, and G accounts for {1 + explained:.2f}. "
            "Unmeasured ancestry or relatives do that; see `ancestry.components` and `samples.kinship`"
        )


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
