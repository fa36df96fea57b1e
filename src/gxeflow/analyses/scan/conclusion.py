"""From one scan's results to its leads, inflation and plots, for the workflow and for Python alike."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from gxeflow.analyses.scan.cells import by_cell
from gxeflow.analyses.scan.column import Layout
from gxeflow.analyses.scan.family import TraitModel
from gxeflow.analyses.scan.findings import Findings
from gxeflow.analyses.scan.follow_up import Linkage
from gxeflow.analyses.scan.refitted_lead import LeadChecks
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.scan.skew import allowing_for_skew
from gxeflow.analyses.scan.tests import chosen, columns_of
from gxeflow.analyses.scan.trends import Slopes, Trends
from gxeflow.analyses.statistics import skewness
from gxeflow.arrays import Floats
from gxeflow.genotypes.blocks import Labels, SampleRows, VariantSet
from gxeflow.genotypes.sex import Males
from gxeflow.wording import OF_THE_INTERACTION, TWO_STEP

KEPT_BYTES = 100_000_000  # of the first runs, which are then read only once


class TestedRuns(NamedTuple):
    """A scan's runs of variants, which are asked for by number, since a genome's would not fit in memory."""

    n_runs: int
    results: Callable[[int], tuple[Labels, ScanResults]]
    variants: Callable[[int], VariantSet]


class Conclusion:
    """The part of a trait's scan that is about one exposure. `options` is the config's `scan`."""

    def __init__(self, model: TraitModel, exposure: str, options: Mapping[str, Any], runs: TestedRuns) -> None:
        self._model, self._options, self._runs, whole = model, options, runs, model.design
        self.design = design = whole.apart.get(exposure, whole)
        counted = whole.counted_strata(model.fit.classes)
        is_own = (one.exposure in (None, exposure) and bool(one.level) == bool(design.stratum_names) for one in counted)
        term = list(whole.apart).index(exposure) if whole.apart else None
        strata = dict(compress(enumerate(counted), is_own))
        objections = {test: test.objection(model, design) for test in chosen(options["tests"])}
        self.notes = [f"`{test.asked_as}` is not tested: {cause}" for test, cause in objections.items() if cause]
        made = [test for test, cause in objections.items() if not cause]
        asked = [test.asked_as for test in made if test.asked_as]
        self._completions = [test.completion(model, design) for test in made]
        self.layout = Layout(design.contrasts, term, model.has_sandwich(options), strata, asked, bool(whole.centres))
        self.columns = list(columns_of(self.layout))
        is_open_to_skew = model.fit.has_dispersion and self.layout.has_sandwich
        self.skewness = float(skewness(model.fit.residual)) if is_open_to_skew else 0.0
        self.findings = Findings(self.columns, design.contrasts, options["lead_p"])
        self._trends = Trends(design.terms.std(0))
        self._kept, self._room = dict[int, tuple[Labels, ScanResults]](), KEPT_BYTES

    def gather(self, each: Callable[[int, Labels, ScanResults], None]) -> None:
        """Add every run to the `findings`, and hand it on to be written. A first pass finds the genome's trends."""
        for number in range(self._runs.n_runs):
            labels, results = self._own(number)
            self._trends.add(number, labels, results)
            for completion in self._completions if hasattr(results, "beta") else ():
                completion.add(results)
        for number in range(self._runs.n_runs):
            self.findings.add(*(completed := self._completed(number)))
            each(number, *completed)

    def _completed(self, number: int) -> tuple[Labels, ScanResults]:
        labels, results = self._own(number)
        results = self._trends.completed(number, labels, results)
        for completion in self._completions if hasattr(results, "beta") else ():
            results = results.with_arrays(**completion.arrays(results))
        return labels, self._unskewed(results)

    def _unskewed(self, results: ScanResults) -> ScanResults:
        return allowing_for_skew(results, self.skewness, self._model.design.terms.shape[1])

    def leads(
        self, rows: SampleRows, trait: Floats, males: Males | None, *, with_regions: bool
    ) -> list[dict[str, Any]]:
        """Clump the hits, fit the leads by stratum and give them their verdicts, in the samples at `rows`.

        `males` is of every genotyped sample.
        """

        def plotted(number: int) -> tuple[Labels, dict[str, Floats]]:
            if self.layout.tests:
                labels, results = self._completed(number)
                return labels, self.findings.plotted(results)
            labels, results = self._own(number)  # the usual plots need no trends
            return labels, self.findings.plotted(self._unskewed(results))

        model = self._model
        males = males and replace(males, is_male=males.is_male[model.members])
        stratified = model.family.stratified(model, self.design, trait, sandwich=self.layout.has_sandwich)
        linkage = Linkage(
            self._runs.variants, rows, stratified, males.doses(self._options["x_males"]) if males else None
        )
        leads = self.findings.leads(self._options, linkage, plotted if with_regions else None)
        checks = LeadChecks(model, trait, males)
        for lead in (lead for lead in leads if lead["test"] in OF_THE_INTERACTION):
            lead |= self._judged(checks, trait, lead, linkage)
        return leads

    def _judged(self, checks: LeadChecks, trait: Floats, lead: Mapping[str, Any], linkage: Linkage) -> dict[str, Any]:
        (g, filled, are_counts), stronger = linkage.of_lead(lead["place"]), self.findings.strongest_near(lead)
        contrasts, first = self.layout.contrasts, self.layout.own_term or 0
        terms = [at for at, name in enumerate(contrasts) if lead["contrast"] in (name, "all", None)]
        slopes = Slopes(*(one[terms] for one in self._trends.of_variant(*lead["place"])))
        about = [first + term for term in terms], -lead["neg_log_10_p_value"] * math.log(10), slopes
        is_lax, on_x = lead["test"] == TWO_STEP, lead.get("chromosome") == "X"
        found = checks.cells(filled, stronger and linkage.of_lead(stronger)[1], *about, on_x=on_x, is_lax=is_lax)
        return found | (by_cell(self._model, self.design, g, trait) if are_counts else {"cells": [], "curves": []})

    def _own(self, number: int) -> tuple[Labels, ScanResults]:
        if number in self._kept:
            return self._kept[number]
        (labels, results), term = self._runs.results(number), self.layout.own_term
        found = labels, results if term is None else results.of_exposure(term)
        self._room -= sum(np.asarray(one).nbytes for one in (*labels.values(), *vars(results).values()))
        if self._room >= 0:
            self._kept[number] = found
        return found
