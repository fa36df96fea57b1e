"""From one scan's results to its leads, inflation and plots, for the workflow and for Python alike."""

from collections.abc import Callable, Mapping
from itertools import compress
from typing import Any, NamedTuple

from gxeflow.analyses.scan.column import Layout
from gxeflow.analyses.scan.family import TraitModel
from gxeflow.analyses.scan.findings import Findings
from gxeflow.analyses.scan.follow_up import Linkage
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.scan.tests import columns_of
from gxeflow.arrays import Floats
from gxeflow.genotypes.blocks import Labels, SampleRows, VariantSet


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
        self.layout = Layout(design.contrasts, term, model.has_sandwich(options), strata)
        self.columns = list(columns_of(self.layout))
        self.findings = Findings(self.columns, design.contrasts, options["lead_p"])

    def gather(self, each: Callable[[int, Labels, ScanResults], None]) -> None:
        """Add every run to the `findings`, and hand it on to be written."""
        for number in range(self._runs.n_runs):
            labels, results = self._own(number)
            self.findings.add(labels, results)
            each(number, labels, results)

    def leads(self, rows: SampleRows, *, with_regions: bool) -> list[dict[str, Any]]:
        """Clump the hits and fit the leads by stratum, in the samples at `rows`."""

        def plotted(number: int) -> tuple[Labels, dict[str, Floats]]:
            labels, results = self._own(number)
            return labels, self.findings.plotted(results)

        model = self._model
        stratified = model.family.stratified(model.design, self.design, model.fit, sandwich=self.layout.has_sandwich)
        linkage = Linkage(self._runs.variants, rows, stratified)
        return self.findings.leads(self._options, linkage, plotted if with_regions else None)

    def _own(self, number: int) -> tuple[Labels, ScanResults]:
        (labels, results), term = self._runs.results(number), self.layout.own_term
        return labels, results if term is None else results.of_exposure(term)
