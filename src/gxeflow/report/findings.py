"""Gathering a scan's lead variants and inflation as its blocks go by."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from gxeflow.model.arrays import Floats
from gxeflow.model.scan import summaries
from gxeflow.model.scan.null import NullDesign
from gxeflow.model.scan.results import ScanResults, Withheld
from gxeflow.report.gwas_ssf import REASONS
from gxeflow.report.scan_points import ScanPoints, thin
from gxeflow.report.tsv import p_value_text

NOTABLE_INFLATION = 1.2  # beyond twice λ's own standard error, which is about 2.5 / √tests
Test = tuple[str, str | None]
LABEL_COLUMNS = {
    "id": "id",
    "chromosome": "chromosome",
    "position": "base_pair_location",
    "counted_allele": "effect_allele",
    "other_allele": "other_allele",
}


class Findings:
    def __init__(self, design: NullDesign, lead_p: float) -> None:
        self._contrasts, self._exposures = design.contrasts, design.typical_exposures()
        self._threshold = math.log(lead_p)
        self._places: list[tuple[str, Floats]] = []
        self._log_p: dict[Test, list[Floats]] = defaultdict(list)
        self._hits: dict[Test, list[tuple[float, dict[str, Any]]]] = defaultdict(list)
        self._frequencies: list[Floats] = []
        self.withheld: Counter[str] = Counter()

    def add(self, labels: Mapping[str, Any], results: ScanResults) -> None:
        self._frequencies.append(results.frequency.copy())
        self.withheld.update(REASONS[reason] for reason in results.withheld[results.withheld != Withheld.NO].tolist())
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
            for band, count, factor in summaries.inflation(np.concatenate(parts), np.concatenate(self._frequencies)):
                yield {"test": test, "contrast": contrast, "maf": band, "n_variants": count, "lambda": factor}

    def warnings(self, inflation: Iterable[Mapping[str, Any]]) -> Iterator[str]:
        if 2 * self.withheld.total() > sum(map(len, self._frequencies)):
            yield f"the scan withholds most variants, chiefly as: {self.withheld.most_common(1)[0][0]}"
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
            for lead, size in summaries.clump(log_p, chromosome, position, distance):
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
