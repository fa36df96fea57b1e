"""What a scan comes to, gathered as its blocks go by: lead variants, inflation and the points of its plots."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gxeflow.analyses.rows import p_value_cells
from gxeflow.analyses.scan.column import REASONS, Column, Shown, Withheld
from gxeflow.analyses.scan.follow_up import Linkage, Place, TestReader, clump, region_around
from gxeflow.analyses.scan.gwas_ssf import LABEL_COLUMNS
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.scan.spread import Distribution, ScanPoints, Skyline, places_of
from gxeflow.analyses.scan.tests import COLUMNS, chosen
from gxeflow.analyses.scan.verdicts import CHECKS, OWN_CHECKS
from gxeflow.arrays import Flags, Floats, Integers
from gxeflow.files.tsv import p_value_text
from gxeflow.genotypes.blocks import CONTIGS, Labels
from gxeflow.genotypes.quality import POOR_INFO
from gxeflow.wording import OF_THE_INTERACTION, counted

# Programs rely on the order of these. The columns of further tests follow them.
_FIRST_LEAD_COLUMNS = (
    *("trait", "exposure", "test", "contrast", "id", "chromosome", "base_pair_location"),
    *("effect_allele", "other_allele", "effect_allele_frequency", "beta", "standard_error", "beta_g", "se_g"),
    *("cov_g_gxe", "p_value", "neg_log_10_p_value", "n_clumped", "gene", "gene_distance"),
    *("beta_interaction", "se_interaction", "p_interaction", "p_joint", "beta_marginal", "se_marginal", "p_marginal"),
)
_OF_VERDICTS = ("verdict", *CHECKS.values(), "reri", "reri_se")
_OF_TESTS = (one.in_leads for test in chosen(()) for one in test.columns if one.in_leads)
_OF_ASKED_TESTS = (one.in_leads for one in COLUMNS.values() if one.in_leads)
LEAD_COLUMNS = tuple(
    dict.fromkeys([*_FIRST_LEAD_COLUMNS, *_OF_VERDICTS, *_OF_TESTS, *OWN_CHECKS.values(), *_OF_ASKED_TESTS])
)
INFLATION_COLUMNS = ("trait", "exposure", "test", "contrast", "maf", "n_variants", "lambda")
FREQUENCY_BANDS = ((0, 0.01), (0.01, 0.05), (0.05, 0.2), (0.2, 0.5))
REGION_REACH = 500_000
NEAR_VARIANTS = 250  # take the place of that reach, where there are no positions
STRONG_LOG_P = math.log(1e-10)


class Hit(NamedTuple):
    """A variant under `lead_p`. `x` counts those before it on its chromosome, for a plot without positions."""

    log_p: float
    place: Place
    x: int
    row: dict[str, Any]


class _Test(NamedTuple):
    """One series of p-values. `term` is the exposure's term whose effects its leads show, if there is one."""

    column: Column
    shown: Shown
    term: int | None

    @property
    def is_overall(self) -> bool:
        return self.shown.contrast in (None, "all")

    def log_p(self, results: ScanResults) -> Floats:
        """A withheld variant has only its marginal test."""
        found = results.get(self.shown.limits) if self.shown.limits else results.values(self.column, self.term or 0)
        return np.where(results.withheld == Withheld.NO, found, np.nan) if self.shown.has_leads else found

    def are_hits(self, results: ScanResults, threshold: float) -> Flags:
        return self.log_p(results) <= (np.log(results.values(self.column)) if self.shown.limits else threshold)


def _tests(columns: Iterable[Column], contrasts: Sequence[str | None]) -> Iterator[_Test]:
    for column in columns:
        if column.shown and column.by == "term":
            yield from (_Test(column, column.shown._replace(contrast=one), at) for at, one in enumerate(contrasts))
        elif column.shown:
            yield _Test(column, column.shown, 0 if len(contrasts) == 1 else None)


class Findings:
    """Takes a scan's results, one run of variants at a time. `contrasts` names the exposure's terms."""

    def __init__(self, columns: Sequence[Column], contrasts: Sequence[str | None], lead_p: float) -> None:
        self._in_leads, self._threshold = [column for column in columns if column.in_leads], math.log(lead_p)
        self._tests = sorted(_tests(columns, contrasts), key=lambda one: (one.shown.has_leads, not one.shown.contrast))
        self._plotted = {one.shown.test: one for one in self._tests if one.shown.regions and one.is_overall}
        self._skylines = {name: Skyline() for name in self._plotted}
        self._n_runs, self.n_variants, self._n_poor, self._extents = 0, 0, 0, dict[int, tuple[str, float, float]]()
        self._by_band: dict[Shown, dict[str, Distribution]] = defaultdict(lambda: defaultdict(Distribution))
        self._hits: dict[Shown, list[Hit]] = defaultdict(list)
        self._strong: dict[str, list[Floats]] = defaultdict(list)  # log p, x, position, run and row of main effects
        self._withheld_hits: list[str] = []
        self._regions: dict[str, dict[str, list[Any]]] = {}
        self.withheld: Counter[str] = Counter()

    def add(self, labels: Labels, results: ScanResults) -> None:
        run, self._n_runs = self._n_runs, self._n_runs + 1
        if not len(results):
            return
        self.n_variants += len(results)
        self._n_poor += int(((results.get("info") < POOR_INFO) & (results.withheld == Withheld.NO)).sum())
        self.withheld.update(REASONS[reason] for reason in results.withheld[results.withheld != Withheld.NO].tolist())
        may_be_hit = (results.get("log_p_marginal") <= self._threshold) | (results.withheld == Withheld.UNCONVERGED)
        by_refit = np.isin(results.withheld, [Withheld.NO_CARRIERS, Withheld.UNCONVERGED])
        self._withheld_hits += labels["id"][by_refit & may_be_hit].tolist()
        chromosome, positions = places_of(labels)
        self._extents[run] = chromosome, positions.min(), positions.max()
        for name, log_p in self.plotted(results).items():
            n_before = self._skylines[name].add(chromosome, positions, log_p, labels["id"])
        rows = np.flatnonzero((marginal := results.get("log_p_marginal")) <= STRONG_LOG_P)
        self._strong[chromosome].append(
            np.array([marginal[rows], n_before + rows, positions[rows], 0 * rows + run, rows])
        )
        frequency = results.get("frequency")
        minor = np.minimum(frequency, 1 - frequency).round(7)  # as a stored frequency is
        bands = {f"{low:g}-{high:g}": (low < minor) & (minor <= high) for low, high in FREQUENCY_BANDS}
        for test in self._tests:
            log_p = test.log_p(results)
            self._by_band[test.shown]["all"].add(log_p)
            for band, inside in bands.items():
                self._by_band[test.shown][band].add(log_p[inside])
            if not test.shown.has_leads:
                continue
            for index in np.flatnonzero(test.are_hits(results, self._threshold)).tolist():
                row = self._row(labels, results, index, test)
                self._hits[test.shown].append(Hit(float(log_p[index]), Place(run, index), n_before + index, row))

    def strongest_near(self, lead: Mapping[str, Any]) -> Place | None:
        """Find the variant with the strongest marginal effect near a lead, if that is strong and is not the lead."""
        log_p, x, positions, *places = np.hstack(self._strong[self._extents[lead["place"].run][0]])
        distances = np.abs(positions - _position(lead))
        is_near = np.where(np.isnan(distances), np.abs(x - lead["x"]) <= NEAR_VARIANTS, distances <= REGION_REACH)
        if not is_near.any():
            return None
        place = Place(*(int(own[is_near][log_p[is_near].argmin()]) for own in places))
        return None if place == lead["place"] else place

    def are_hits(self, results: ScanResults) -> Flags:
        """Say which variants could become leads, by any test."""
        return np.logical_or.reduce(
            [one.are_hits(results, self._threshold) for one in self._tests if one.shown.has_leads]
        )

    def plotted(self, results: ScanResults) -> dict[str, Floats]:
        """Give the log p of the tests that have Manhattan and regional plots."""
        return {name: test.log_p(results) for name, test in self._plotted.items()}

    def _row(self, labels: Labels, results: ScanResults, index: int, test: _Test) -> dict[str, Any]:
        """Make a hit's row. `beta` and `standard_error` are its own test's, so a test of several terms has none."""
        row = {column: labels[name].item(index) for name, column in LABEL_COLUMNS.items() if name in labels}
        for column in self._in_leads:
            if column.kind == "label" and column.in_leads:
                row[column.in_leads] = getattr(results, column.array)[index]
            elif column.in_leads not in row and (column.by != "term" or test.term is not None):
                value = float(results.values(column, test.term or 0)[index])
                row[str(column.in_leads)] = p_value_text(value) if column.kind == "p" else value
                if column.in_leads == "p_interaction":
                    row["interaction_height"] = value / -math.log(10)
        if test.shown.test in OF_THE_INTERACTION and test.term is not None:
            row |= {"beta": row["beta_interaction"], "standard_error": row["se_interaction"]}
        return row

    def points(self) -> ScanPoints:
        """Give the points of the plots, with the regions of any `leads` that have been found."""
        quantiles = {one.shown.test: self._by_band[one.shown]["all"] for one in self._tests if one.is_overall}
        return ScanPoints.of(self._skylines, quantiles, self._regions)

    def inflation(self) -> Iterator[dict[str, Any]]:
        for shown, bands in self._by_band.items():
            for band, found in bands.items():
                if found.count:
                    about = {"test": shown.test, "contrast": shown.contrast, "maf": band}
                    yield about | {"n_variants": found.count, "lambda": found.inflation()}

    def warnings(self, qc: Mapping[str, Any]) -> Iterator[str]:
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

    def leads(
        self, options: Mapping[str, Any], linkage: Linkage | None, tests: TestReader | None = None
    ) -> list[dict[str, Any]]:
        """Make the rows of `lead_variants.tsv`, with their `x`, `place` and `effects`.

        With `tests`, some get a `region`.
        """
        leads = [lead for test in self._hits for lead in self._clumped(test, linkage, options)]
        effects = linkage.effects([hit.place for hit in leads]) if linkage else {}
        for hit in leads:
            hit.row.update(x=hit.x, place=hit.place, effects=effects.get(hit.place, []))
        if tests:
            self._add_regions(leads, lru_cache(4)(tests), linkage)
        return [hit.row for hit in leads]

    def _add_regions(self, leads: list[Hit], tests: TestReader, linkage: Linkage | None) -> None:
        room = {name: test.shown.regions for name, test in self._plotted.items()}
        for _, place, _, row in sorted(leads, key=lambda hit: hit.log_p):
            test, at = row["test"] if row["test"] in room else "interaction", _position(row)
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

    def _clumped(self, test: Shown, linkage: Linkage | None, options: Mapping[str, Any]) -> Iterator[Hit]:
        def are_linked(lead: int, others: Integers) -> Flags:
            assert linkage is not None
            return linkage.r2(hits[lead].place, [hits[other].place for other in others]) >= options["clump_r2"]

        hits, by_ld = self._hits[test], are_linked if linkage and options["clump_r2"] else None
        log_p, position = np.array([(hit.log_p, _position(hit.row)) for hit in hits]).T
        chromosome = np.array([hit.row.get("chromosome", "") for hit in hits])
        for lead, size in clump(log_p, chromosome, position, 1000 * options["clump_kb"], by_ld):
            about = {"test": test.test, "contrast": test.contrast, "n_clumped": size}
            yield hits[lead]._replace(row=about | hits[lead].row | p_value_cells(hits[lead].log_p))


def effect_rows(trait: str, exposure: str, leads: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Make the rows of `lead_effects.tsv`, once for a variant that leads in several tests."""
    distinct = {(lead.get("chromosome"), lead["x"]): {"trait": trait, "exposure": exposure, **lead} for lead in leads}
    return [row | effect for row in distinct.values() for effect in row["effects"]]


def _position(row: Mapping[str, Any]) -> float:
    """Give a lead's position, or NaN. Arrays write a probe that has none at position 0, or on chromosome 0."""
    return row.get("base_pair_location") or math.nan if row.get("chromosome", "0") != "0" else math.nan
