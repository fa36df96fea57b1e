"""One trait and exposure, from the cohorts' files to its own and to what the tables and the report say of it."""

import logging
import math
import pickle
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gxeflow.analyses.scan import gwas_ssf
from gxeflow.analyses.scan.column import Column, Withheld
from gxeflow.analyses.scan.findings import Findings
from gxeflow.analyses.scan.follow_up import Place
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.scan.skew import allowing_for_skew
from gxeflow.analyses.scan.tests import COLUMNS, exposure, interaction
from gxeflow.analyses.scan.trends import Trends
from gxeflow.arrays import Floats, Integers, evenly_spaced
from gxeflow.files.formatting import Texts
from gxeflow.genotypes.blocks import Labels
from gxeflow.pooling.alleles import REASONS, Aligned, SetAside, align
from gxeflow.pooling.coverage import require_shared
from gxeflow.pooling.evidence import Sample, compare_files, compare_rows
from gxeflow.pooling.matching import Pool
from gxeflow.pooling.own_findings import own_leads
from gxeflow.pooling.reading import numbers
from gxeflow.pooling.replication import Found, Replication
from gxeflow.pooling.spill import BY_OWN_RULE, Spilled, gathered, position_of, spill, stretches
from gxeflow.pooling.verdicts import pooled_verdict, with_cohorts_verdicts
from gxeflow.pooling.weighting import Effects, heterogeneity, pooled_column, pooled_effect
from gxeflow.threads import in_threads, planning_threads

log = logging.getLogger(__name__)

HETEROGENEITY = [Column(f"p_heterogeneity{suffix}", kind="p") for suffix in ("", "_joint", "_marginal")]
POOLED_COLUMNS = (Column("n_cohorts"), Column("direction", kind="label"), *HETEROGENEITY)
IN_LEADS = ("n", "direction", "p_heterogeneity")
PILOT_STRETCHES = 22  # the most from which the genome's trends are taken
SAMPLED = 200_000  # variants of those stretches, by which the cohorts are compared
SET_ASIDE_COLUMNS = (
    COLUMNS["id"],
    Column("note", kind="label"),
    COLUMNS[interaction.PLACE],
    Column("cohort", kind="label"),
)
MOST_THREADS = 4  # each holds a stretch


class _Tested(NamedTuple):
    """A stretch's rows with their `cohort` and `effects`, those that are `used` once aligned, and what they come to."""

    table: pa.Table
    cohort: Integers
    effects: Effects
    aligned: Aligned
    used: Effects
    pooled: Effects
    labels: Labels
    results: ScanResults


class _Stretch(NamedTuple):
    """`hits` has the cohorts' own effects for the pooled variants that may become leads.

    `own_hits` are those of `Replication.find`.
    """

    labels: Labels
    results: ScanResults
    order: Integers
    lines: tuple[bytes, bytes]
    counts: NDArray[Any]
    reasons: Counter[str]
    hits: dict[int, list[dict[str, Any]]]
    own_hits: list[Found]


@dataclass
class PooledScan:
    """The pooling of one trait and exposure.

    `counts` [cohorts, 6] is of the rows set aside, and of those used: all, swapped, flipped, shared, and those whose
    alleles are symbols that some cohort lacks.
    """

    pool: Pool
    options: Mapping[str, Any]
    scratch: Path

    def __post_init__(self) -> None:
        self.contrast = self.pool.first.compared
        of_cohorts = {name for scan in self.pool.scans for name in scan.columns}
        of_cohorts |= {one.name for one in exposure.COLUMNS}
        further = (one for one in COLUMNS.values() if one.name in of_cohorts and one not in interaction.COLUMNS)
        self.columns = [*(one for one in interaction.COLUMNS if one.pooling), *POOLED_COLUMNS]
        self.columns += [one for one in further if one.pooling]
        judged = *IN_LEADS, "beta_exposure", "se_exposure"
        in_leads = [replace(one, in_leads=one.name) if one.name in judged else one for one in self.columns]
        self.findings = Findings(in_leads, [None], self.options["lead_p"])
        skews = [one.details.get("skewness", 0) for one in self.pool.scans]
        self._skewness = float(np.average(skews, weights=[one.n_samples or 1 for one in self.pool.scans]))
        self._own_leads = list(map(own_leads, self.pool.scans))
        self.replication = Replication(self.pool, self._own_leads, self.options)
        self.conformity, self.counts = gwas_ssf.Conformity(), np.zeros((len(self.pool.scans), 6))
        self._hits: dict[Place, list[dict[str, Any]]] = {}

    def write(self, tested_path: Path, set_aside_path: Path) -> list[dict[str, Any]]:
        """Pool the cohorts into the two files, and return the leads."""
        scans, threads = self.pool.scans, min(MOST_THREADS, planning_threads())
        log.info("%s: reading %d cohorts", self.pool.name, len(scans))
        spilling = partial(spill, genomic_control=self.options["genomic_control"])
        self.cohorts = cohorts = list(
            in_threads(lambda at: spilling(scans[at], self.scratch / f"{at}.arrow"), range(len(scans)), threads)
        )
        compare_files(self.pool, cohorts, self.options)
        log.info("%s: pooling %s rows", self.pool.name, f"{sum(cohort.n_rows for cohort in cohorts):,}")
        runs = list(stretches(cohorts))
        self._trends = self._pilot(cohorts, runs, threads)
        with gwas_ssf.open_files([tested_path, set_aside_path], [self.columns, SET_ASIDE_COLUMNS]) as files:
            pooled = in_threads(lambda run: self._pooled(cohorts, run, *runs[run]), range(len(runs)), threads)
            for run, stretch in enumerate(pooled):
                for file, lines in zip(files, stretch.lines, strict=True) if stretch else ():
                    file.write(lines)
                self._add(run, stretch)
        require_shared(self.pool, self.counts, self.findings.withheld)
        leads = self.findings.leads(self.options, None, lambda run: pickle.loads(self._kept(run).read_bytes()))
        for lead in leads:
            lead |= {"contrast": self.contrast, "effects": self._hits[Place(*lead["place"])], "n": int(lead["n"])}
            lead |= self._verdict(lead) if lead["test"] == "interaction" else {}
        return leads

    def _pilot(self, cohorts: list[Spilled], runs: list[tuple[str, int, int]], threads: int) -> Trends:
        """Pool some stretches ahead of the rest, to compare the cohorts and to find the genome's trends."""
        trends, pilot = Trends(np.array([self.pool.exposure[1]])), evenly_spaced(len(runs), PILOT_STRETCHES)
        samples = []
        tested = in_threads(lambda run: self._tested(cohorts, *runs[run]), pilot, threads)
        for run, found in zip(pilot, tested, strict=True):
            if found and len(found.results):
                trends.add(run, found.labels, found.results)
                if not trends.deviations[0] > 0:  # GEM's files do not give it, but their errors show it
                    trends.deviations[0] = np.median(found.pooled.se_marginal / found.pooled.standard_error)
                samples.append(self._sample(found, SAMPLED // len(pilot)))
        if samples:
            compare_rows(self.pool, Sample.joined(samples), self.options)
        return trends

    def _sample(self, found: _Tested, n_wanted: int) -> Sample:
        aligned, used = found.aligned, found.used
        if self.options["genomic_control"]:  # which would hide the noise that cohorts share
            used = Effects.of(found.table, has_main_effect=False).take(aligned.rows, aligned.is_reversed)
        return Sample.of(found.table["key"].to_numpy(), found.cohort, aligned, used, len(self.cohorts), n_wanted)

    def _verdict(self, lead: Mapping[str, Any]) -> dict[str, Any]:
        centre, (deviation,), levels = self.pool.exposure[0], self._trends.deviations, None
        # Only 0 and 1 have a mean and a deviation that are so related.
        if 0 < centre < 1 and math.isclose(deviation**2, centre * (1 - centre), rel_tol=0.05):
            levels = -centre, 1 - centre
        elif len(self.pool.first.levels or ()) >= 2:
            levels = -deviation, deviation
        is_binary = any(scan.is_binary for scan in self.pool.scans)
        cells = pooled_verdict(lead, self._trends.of_variant(*lead["place"]), deviation, levels, is_binary=is_binary)
        by_cohort = {scan.cohort: own or () for scan, own in zip(self.pool.scans, self._own_leads, strict=True)}
        return cells | with_cohorts_verdicts({**lead, **cells}, by_cohort, 1000 * self.options["clump_kb"])

    def _kept(self, run: int) -> Path:
        return self.scratch / f"{run}.pickle"

    def _add(self, run: int, stretch: _Stretch | None) -> None:
        if stretch is None:
            self.findings.add({}, ScanResults.untested(0, Withheld.NO))
            return
        self.findings.add(stretch.labels, stretch.results)
        self.findings.withheld += stretch.reasons
        self.conformity.add(stretch.order)
        self.counts += stretch.counts
        self._hits |= {Place(run, row): effects for row, effects in stretch.hits.items()}
        self.replication.add(stretch.own_hits)
        labels = {name: stretch.labels[name] for name in ("id", "position")}
        self._kept(run).write_bytes(pickle.dumps((labels, self.findings.plotted(stretch.results))))

    def _effects(self, table: pa.Table, cohort: Integers) -> Effects:
        """Read the effects, under any genomic control, and move them to the exposure's mean over all cohorts."""
        scans, has_main = self.pool.scans, self.pool.has_main_effect
        effects, centres = Effects.of(table, has_main_effect=has_main), np.array([scan.centre for scan in scans])
        if self.options["genomic_control"]:
            if has_main:
                means = np.array([scan.mean for scan in scans])
                effects, centres = effects.moved((means - centres)[cohort]), means
            factors = np.sqrt(np.fmax([one.inflation for one in self.cohorts], 1))
            effects = effects.controlled(*factors[cohort].T)
        return effects.moved(self.pool.exposure[0] - centres[cohort]) if has_main else effects

    def _tested(self, cohorts: list[Spilled], chromosome: str, first: int, last: int) -> _Tested | None:
        if (found := gathered(cohorts, first, last)) is None:
            return None
        (table, cohort), has_main = found, self.pool.has_main_effect
        effects = self._effects(table, cohort)
        frequency = effects.effect_allele_frequency
        aligned = align(table, cohort, frequency, effects.are_usable, same_strand=self.options["same_strand"])
        rows, starts, used = aligned.rows, aligned.starts, effects.take(aligned.rows, aligned.is_reversed)
        pooled, labels, further = used.pooled(starts), _labels(table, rows[starts], chromosome), dict[str, Floats]()
        for name in (one.name for one in BY_OWN_RULE if one.pooling == "effect" and one.name.startswith("beta_")):
            names, signs = (name, name.replace("beta_", "se_")), 1 - 2.0 * aligned.is_reversed
            beta, se = (numbers(table, own)[rows] for own in names)
            further |= {
                own: one[:, None] for own, one in zip(names, pooled_effect(signs * beta, se, starts), strict=True)
            }
        results = pooled.tested(has_main_effect=has_main).with_arrays(**further)
        if self._skewness:
            se, model_se = (numbers(table, name)[rows] for name in ("se_marginal", "model_se_marginal"))
            by_model = used.se_marginal * np.nan_to_num(model_se / se, nan=1)
            results = results.with_arrays(model_se_marginal=pooled_effect(used.beta_marginal, by_model, starts)[1])
            results = allowing_for_skew(results, self._skewness, 1)
        return _Tested(table, cohort, effects, aligned, used, pooled, labels, results)

    def _pooled(self, cohorts: list[Spilled], run: int, chromosome: str, first: int, last: int) -> _Stretch | None:
        if (found := self._tested(cohorts, chromosome, first, last)) is None:
            return None
        (table, cohort, effects, aligned, used, pooled, labels, results), pool = found, self.pool
        rows, starts, has_main = aligned.rows, aligned.starts, pool.has_main_effect
        results, sizes = self._trends.completed(run, labels, results), np.diff(starts, append=len(rows))
        stated = np.array([scan.n_cases or np.nan for scan in pool.scans])[cohort[rows]]
        n_cases = np.where(np.isnan(own := numbers(table, "n_cases")[rows]), stated, own)
        by_row = {
            one.name: numbers(table, one.name)[rows]
            for one in BY_OWN_RULE
            if one in self.columns and one.pooling != "effect"
        }
        by_row["n_cases"] = n_cases
        further = {
            COLUMNS[name].array: pooled_column(COLUMNS[name], own, used.n, starts) for name, own in by_row.items()
        }
        log_p = heterogeneity(used, pooled, starts, has_main_effect=has_main)
        further |= zip((one.array for one in HETEROGENEITY), log_p, strict=True)
        signs = np.full((len(starts), len(cohorts)), ord("?"), np.uint8)
        signs[np.repeat(np.arange(len(starts)), sizes), cohort[rows]] = np.where(used.beta < 0, ord("-"), ord("+"))
        direction = Texts(signs.ravel(), len(cohorts) * np.arange(len(starts) + 1))
        results = results.with_arrays(n_cohorts=sizes.astype(float), direction=direction, **further)
        texts = gwas_ssf.VariantTexts.of(labels, pool.first.autosomes)
        lines = (
            gwas_ssf.lines(self.columns, texts, results, np.ones(len(starts), bool)).tobytes(),
            self._set_aside(table, cohort, aligned, chromosome),
        )

        is_hit = self.findings.are_hits(results)
        columns = cohort[rows], used.beta, used.standard_error, used.n, n_cases, used.effect_allele_frequency
        hits = {
            at: [
                self._effect(*(column[row] for column in columns)) for row in range(starts[at], starts[at] + sizes[at])
            ]
            for at in np.flatnonzero(is_hit).tolist()
        }
        flags = (
            np.ones(len(rows)),
            aligned.is_reversed,
            aligned.is_flipped,
            np.repeat(sizes > 1, sizes),
            aligned.is_symbolic & np.repeat(sizes < len(cohorts), sizes),
        )
        counts = [np.bincount(cohort, aligned.set_aside > 0, len(cohorts))]
        counts += [np.bincount(cohort[rows], own, len(cohorts)) for own in flags]
        reasons = Counter({text: int((aligned.set_aside == reason).sum()) for reason, text in REASONS.items()})
        own_hits = list(self.replication.find(chromosome, table, cohort, effects, aligned, used))
        return _Stretch(labels, results, texts.order, lines, np.array(counts).T, reasons, hits, own_hits)

    def _effect(
        self, cohort: int, beta: float, se: float, n: float, n_cases: float, frequency: float
    ) -> dict[str, Any]:
        about = {
            "stratum": self.pool.scans[cohort].cohort,
            "n": int(n),
            "n_cases": None if np.isnan(n_cases) else int(n_cases),
        }
        return about | {"beta": float(beta), "standard_error": float(se), "effect_allele_frequency": float(frequency)}

    def _set_aside(self, table: pa.Table, cohort: Integers, aligned: Aligned, chromosome: str) -> bytes:
        if not len(rows := np.flatnonzero(aligned.set_aside != SetAside.NO)):
            return b""
        texts, names = (
            gwas_ssf.VariantTexts.of(_labels(table, rows, chromosome), self.pool.first.autosomes),
            [gwas_ssf.as_field(scan.cohort) for scan in self.pool.scans],
        )
        notes = Texts.of([REASONS[reason] for reason in aligned.set_aside[rows].tolist()])
        found = ScanResults(note=notes, cohort=Texts.of([names[number] for number in cohort[rows].tolist()]))
        return gwas_ssf.lines(SET_ASIDE_COLUMNS, texts, found, np.ones(len(rows), bool)).tobytes()


def _labels(table: pa.Table, rows: Integers, chromosome: str) -> Labels:
    names = {"id": "id", "counted_allele": "effect_allele", "other_allele": "other_allele"}
    labels = {name: table[own].take(rows).fill_null("").to_numpy() for name, own in names.items()}
    return labels | {
        "chromosome": np.full(len(rows), chromosome),
        "position": position_of(table["key"].to_numpy()[rows]),
    }
