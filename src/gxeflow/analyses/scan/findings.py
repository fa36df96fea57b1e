"""What a scan comes to, gathered as its blocks go by: lead variants, inflation and the points of its plots."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gxeflow.analyses.rows import p_value_cells
from gxeflow.analyses.scan.follow_up import Linkage, Place, TestReader, clump, region_around
from gxeflow.analyses.scan.gwas_ssf import LABEL_COLUMNS, REASONS, Tested
from gxeflow.analyses.scan.results import ScanResults, Withheld
from gxeflow.analyses.scan.spread import Distribution, ScanPoints, Skyline
from gxeflow.arrays import Flags, Floats, Integers
from gxeflow.files.tsv import p_value_text
from gxeflow.genotypes.blocks import CONTIGS, Labels
from gxeflow.genotypes.quality import POOR_INFO
from gxeflow.wording import UNEXPLAINED_INFLATION, counted

NOTABLE_INFLATION = 1.2  # beyond twice λ's own standard error, which is about 2.5 / √tests
Test = tuple[str, str | None]
LEAD_COLUMNS = (
    *("trait", "exposure", "test", "contrast", "id", "chromosome", "base_pair_location"),
    *("effect_allele", "other_allele", "effect_allele_frequency", "beta", "standard_error", "beta_g", "se_g"),
    *("cov_g_gxe", "p_value", "neg_log_10_p_value", "n_clumped", "gene", "gene_distance"),
    *("beta_interaction", "se_interaction", "p_interaction", "p_joint", "beta_marginal", "se_marginal", "p_marginal"),
)
INFLATION_COLUMNS = ("trait", "exposure", "test", "contrast", "maf", "n_variants", "lambda")
FREQUENCY_BANDS = ((0, 0.01), (0.01, 0.05), (0.05, 0.2), (0.2, 0.5))
MOST_REGIONS = {"interaction": 40, "joint": 10}  # of one scan, for its strongest leads
REGION_REACH = 500_000


class Hit(NamedTuple):
    """`x` counts the variants before it on its chromosome, which places it in a plot if it has no position."""

    log_p: float
    place: Place
    x: int
    row: dict[str, Any]


class Findings:
    """`contrasts` names the exposure's terms, as a design does. Each run that is added is that of a block."""

    def __init__(self, contrasts: Sequence[str | None], lead_p: float) -> None:
        self._contrasts, self._threshold = contrasts, math.log(lead_p)
        self._skylines: dict[str, Skyline] = defaultdict(Skyline)
        self._n_runs, self.n_variants, self._n_poor, self._extents = 0, 0, 0, dict[int, tuple[str, float, float]]()
        self._by_band: dict[Test, dict[str, Distribution]] = defaultdict(lambda: defaultdict(Distribution))
        self._hits: dict[Test, list[Hit]] = defaultdict(list)
        self._withheld_hits: list[str] = []
        self._regions: dict[str, dict[str, list[Any]]] = {}
        self.withheld: Counter[str] = Counter()

    def add(self, labels: Labels, tested: Tested) -> None:
        run, self._n_runs = self._n_runs, self._n_runs + 1
        if not len((results := tested.results).frequency):
            return
        self.n_variants += len(results.frequency)
        self._n_poor += int(((tested.info < POOR_INFO) & (results.withheld == Withheld.NO)).sum())
        self.withheld.update(REASONS[reason] for reason in results.withheld[results.withheld != Withheld.NO].tolist())
        may_be_hit = (results.log_p_marginal <= self._threshold) | (results.withheld == Withheld.UNCONVERGED)
        by_refit = np.isin(results.withheld, [Withheld.NO_CARRIERS, Withheld.UNCONVERGED])
        self._withheld_hits += labels["id"][by_refit & may_be_hit].tolist()
        positions = labels.get("position", np.full(len(results.frequency), np.nan)).astype(float)
        chromosome = str(labels["chromosome"][0]) if "chromosome" in labels else ""
        if chromosome and (labels["chromosome"] != chromosome).any():  # they are plotted in order, with no regions
            chromosome, positions = CONTIGS, np.full(len(positions), np.nan)
        self._extents[run] = chromosome, positions.min(), positions.max()
        for name, log_p in plotted(results).items():
            n_before = self._skylines[name].add(chromosome, positions, log_p, labels["id"])
        minor = np.minimum(results.frequency, 1 - results.frequency).round(7)  # as a stored frequency is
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
                row = _row(labels, results, index, term, test[0])
                self._hits[test].append(Hit(float(log_p[index]), Place(run, index), n_before + index, row))

    def _spread(self, test: Test, log_p: Floats, bands: Mapping[str, Flags]) -> None:
        self._by_band[test]["all"].add(log_p)
        for band, inside in bands.items():
            self._by_band[test][band].add(log_p[inside])

    def points(self) -> ScanPoints:
        """With the regions of any `leads` that have been found."""
        tests = [("interaction", None if len(self._contrasts) == 1 else "all"), ("joint", None), ("marginal", None)]
        quantiles = {test[0]: self._by_band[test]["all"] for test in tests}
        return ScanPoints.of(self._skylines["interaction"], self._skylines["joint"], quantiles, self._regions)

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
        yield from self.inflation_warnings(inflation)

    @staticmethod
    def inflation_warnings(inflation: Iterable[Mapping[str, Any]]) -> Iterator[str]:
        overall = [row for row in inflation if (row["test"], row["maf"]) == ("interaction", "all")]
        if any(row["lambda"] > NOTABLE_INFLATION + 5 / math.sqrt(row["n_variants"]) for row in overall):
            yield (
                f"the interaction tests are inflated, with λ over {NOTABLE_INFLATION}. Many true effects do that, "
                "and so do relatives and unmeasured ancestry"
            )

    def leads(
        self, options: Mapping[str, Any], linkage: Linkage | None, tests: TestReader | None = None
    ) -> list[dict[str, Any]]:
        """Rows of `lead_variants.tsv`, with their `x`, `place` and `effects`. With `tests`, some get a `region`."""
        leads = [lead for test in self._hits for lead in self._clumped(test, linkage, options)]
        effects = linkage.effects([hit.place for hit in leads]) if linkage else {}
        for hit in leads:
            hit.row.update(x=hit.x, place=hit.place, effects=effects.get(hit.place, []))
        if tests:
            self._add_regions(leads, lru_cache(4)(tests), linkage)
        return [hit.row for hit in leads]

    def _add_regions(self, leads: list[Hit], tests: TestReader, linkage: Linkage | None) -> None:
        room = Counter(MOST_REGIONS)
        for _, place, _, row in sorted(leads, key=lambda hit: hit.log_p):
            test, at = "joint" if row["test"] == "joint" else "interaction", _position(row)
            has_region = not math.isnan(at) and self._extents[place.run][0] != CONTIGS
            if (key := f"{test} {place.run} {place.row}") not in self._regions and room[test] and has_region:
                near = (
                    run
                    for run, (chromosome, first, last) in self._extents.items()
                    if chromosome == row["chromosome"] and first - REGION_REACH <= at <= last + REGION_REACH
                )
                runs = {run: (tests(run)[0], tests(run)[1][test]) for run in near}
                self._regions[key], room[test] = (
                    region_around(place, int(at), runs, REGION_REACH, linkage),
                    room[test] - 1,
                )
            if key in self._regions:
                row["region"] = key

    def _clumped(self, test: Test, linkage: Linkage | None, options: Mapping[str, Any]) -> Iterator[Hit]:
        def are_linked(lead: int, others: Integers) -> Flags:
            assert linkage is not None
            return linkage.r2(hits[lead].place, [hits[other].place for other in others]) >= options["clump_r2"]

        hits, by_ld = self._hits[test], are_linked if linkage and options["clump_r2"] else None
        log_p, position = np.array([(hit.log_p, _position(hit.row)) for hit in hits]).T
        chromosome = np.array([hit.row.get("chromosome", "") for hit in hits])
        for lead, size in clump(log_p, chromosome, position, 1000 * options["clump_kb"], by_ld):
            about = {"test": test[0], "contrast": test[1], "n_clumped": size}
            yield hits[lead]._replace(row=about | hits[lead].row | p_value_cells(hits[lead].log_p))


def _position(row: Mapping[str, Any]) -> float:
    """NaN if it has none. Arrays write such a probe at position 0, or on chromosome 0."""
    return row.get("base_pair_location") or math.nan if row.get("chromosome", "0") != "0" else math.nan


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


def plotted(results: ScanResults) -> dict[str, Floats]:
    """The log p of the tests that have Manhattan and regional plots."""
    return {"interaction": results.log_p_all, "joint": results.log_p_joint}


def _row(labels: Labels, results: ScanResults, index: int, term: int | None, test: str) -> dict[str, Any]:
    """`beta` and `standard_error` are those of the row's own test, so a test of several terms has none."""
    row = {column: labels[name].item(index) for name, column in LABEL_COLUMNS.items() if name in labels}
    numbers = {"effect_allele_frequency": results.frequency, "beta_g": results.beta_g, "se_g": results.se_g}
    numbers |= {"beta_marginal": results.beta_marginal, "se_marginal": results.se_marginal}
    if term is not None:
        by_term = {"beta_interaction": results.beta, "se_interaction": results.se, "cov_g_gxe": results.cov_g_gxe}
        by_term |= {"beta": results.beta, "standard_error": results.se} if test == "interaction" else {}
        numbers |= {column: values[:, term] for column, values in by_term.items()}
    row |= {column: float(values[index]) for column, values in numbers.items()}
    tests = {"interaction": results.log_p_all if term is None else results.log_p[:, term]}
    tests |= {"joint": results.log_p_joint, "marginal": results.log_p_marginal}
    row |= {f"p_{name}": p_value_text(float(log_p[index])) for name, log_p in tests.items()}
    return row | {"interaction_height": float(tests["interaction"][index]) / -math.log(10)}
