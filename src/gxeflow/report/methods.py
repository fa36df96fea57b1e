"""A paragraph for a paper, which says what this run did, with its references."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from gxeflow.analyses.kinship import NONE, kinship_word
from gxeflow.cohort.selection import keeps_relatives
from gxeflow.report.results import PAIR, StudyResults
from gxeflow.report.sections import inflations, samples_by_analysis
from gxeflow.wording import FOUND_RELATIVES, LEVEL, MANY_RELATIVES, MORE_ANCESTRY, TWO_STEP, counted

REFERENCES = {
    "Mölder et al., 2021": (
        "Sustainable data analysis with Snakemake. F1000Research. doi:10.12688/f1000research.29032.2"
    ),
    "Manichaikul et al., 2010": (
        "Robust relationship inference in genome-wide association studies. Bioinformatics. "
        "doi:10.1093/bioinformatics/btq559"
    ),
    "Kline et al., 2020": "Leave-out estimation of variance components. Econometrica. doi:10.3982/ECTA16410",
    "Di Scipio et al., 2023": (
        "A versatile, fast and unbiased method for estimation of gene-by-environment interaction effects on "
        "biobank-scale datasets. Nature Communications. doi:10.1038/s41467-023-40913-7"
    ),
    "Westerman et al., 2021": (
        "GEM: scalable and flexible gene–environment interaction analysis in millions of samples. "
        "Bioinformatics. doi:10.1093/bioinformatics/btab223"
    ),
    "Keller, 2014": (
        "Gene × environment interaction studies have not properly controlled for potential confounders. "
        "Biological Psychiatry. doi:10.1016/j.biopsych.2013.09.006"
    ),
    "Dey et al., 2017": (
        "A fast and accurate algorithm to test for binary phenotypes and its application to PheWAS. American "
        "Journal of Human Genetics. doi:10.1016/j.ajhg.2017.05.014"
    ),
    "Wu et al., 2011": (
        "Rare-variant association testing for sequencing data with the sequence kernel association test. "
        "American Journal of Human Genetics. doi:10.1016/j.ajhg.2011.05.029"
    ),
    "Liu and Xie, 2020": (
        "Cauchy combination test. Journal of the American Statistical Association. doi:10.1080/01621459.2018.1554485"
    ),
    "Manning et al., 2011": (
        "Meta-analysis of gene-environment interaction: joint estimation of SNP and SNP × environment regression "
        "coefficients. Genetic Epidemiology. doi:10.1002/gepi.20546"
    ),
    "Devlin and Roeder, 1999": (
        "Genomic control for association studies. Biometrics. doi:10.1111/j.0006-341X.1999.00997.x"
    ),
}
MODELS = {
    "quantitative": "linear regression",
    "binary": "logistic regression",
    "survival": "Cox regression with Efron's ties",
    "ordinal": "ordered probit regression",
    "count": "Poisson regression",
    "repeated": "linear regression with a random intercept and slope",
}
FURTHER_TESTS = {
    "variance": (
        "each variant's effect on the spread of a quantitative trait, as far as it held on the raw, rank and any "
        "log scale"
    ),
    "curve": "its interaction with the square of a continuous exposure",
    "3df": "the joint test with its effect on the exposure added",
    TWO_STEP: (
        "its interaction against a limit that was weighted by the decorrelated marginal test, at a family-wise "
        f"level of {LEVEL}"
    ),
}
MOST_NAMED = 8


class Methods:
    def __init__(self, results: StudyResults) -> None:
        self._results, self._config = results, results.config
        parts = (
            [self._pooling()] if results.is_pooled else [self._study(), self._variance(), self._scan(), self._beyond()]
        )
        self.paragraph = " ".join(sentence for part in parts for sentence in part)
        self.references = [f"{key}. {rest}" for key, rest in sorted(REFERENCES.items()) if key in self.paragraph]

    @property
    def markdown(self) -> str:
        """Whatever Markdown would take for markup in a name is escaped."""
        paragraph, *references = (
            re.sub(r"([\\`*_\[\]<>&$~|])", r"\\\1", " ".join(one.split())) for one in (self.paragraph, *self.references)
        )
        return (
            "\n".join(
                [
                    "# Methods",
                    "",
                    paragraph,
                    "",
                    *(["## References", ""] if references else []),
                    *(f"- {one}" for one in references),
                ]
            )
            + "\n"
        )

    def _noted(self, pattern: str) -> list[str]:
        """Give what the notes that begin so have in the pattern's group."""
        return list(
            dict.fromkeys(found[1] for note in self._results.tables["notes"].note if (found := re.match(pattern, note)))
        )

    def _study(self) -> Iterator[str]:
        results, config, samples = self._results, self._config, self._config["samples"]
        sizes = [count for own in samples_by_analysis(results).values() for count in own.values()]
        pairs = [pair for pair, own in samples_by_analysis(results).items() if own]
        exposures = f" with {_named({pair[1]: None for pair in pairs}, 'exposure')}" * bool(config["exposures"])
        where = f", in the stratum {results.stratum}" if results.stratum else ""
        yield (
            f"We analysed {_named({pair[0]: None for pair in pairs}, 'trait')}{exposures} in {_span(sizes)} "
            f"samples{where}, using gxeflow "
            f"{results.versions['gxeflow']}, a workflow for Snakemake (Mölder et al., 2021)."
        )
        if samples["keep"] or samples["drop"]:
            yield "Samples were chosen by a list."
        if samples["where"]:
            yield f"Samples had to meet {samples['where']}."
        components = [f"{counted(results.n_components, 'principal component')} of the genotypes"] * bool(
            results.n_components
        )
        adjusted = [*([_named(config["covariates"], "covariate")] if config["covariates"] else []), *components]
        yield f"We adjusted for {' and for '.join(adjusted)}." if adjusted else "There were no covariates."
        if unused := self._noted(r"covariate '(.*)' is dropped"):
            yield f"Where other terms implied it, {' or '.join(unused)} was left out."
        was_found = any(note.startswith(FOUND_RELATIVES) for note in results.tables["notes"].note)
        if (word := kinship_word(samples)) not in (None, NONE) or was_found:
            source = (
                "were taken from a kinship table"
                if word not in (None, "auto")
                else "were sought by KING's estimator (Manichaikul et al., 2010)"
            )
            dropping = [name for name in config["analyses"] if name in ("partition", "joint", "sets")]
            kept = "kept and allowed for" + f", except by {_listed(dropping)}, for which some were dropped" * bool(
                dropping
            )
            # Few variants cannot show the lower kinships that were asked for.
            lowest = [*self._noted(r"kinship.tsv lists .* with a kinship over (.*)"), f"{samples['kinship_cutoff']:g}"][
                0
            ]
            removed = results.tables["samples"].query("step == 'related'").removed
            dropped = f"{_span(removed)} samples were dropped to leave no such pair"
            yield f"Pairs with a kinship over {lowest} {source}, and {kept if keeps_relatives(samples) else dropped}."
        for doubt, what in {MANY_RELATIVES: "relatives", MORE_ANCESTRY: "ancestry"}.items():
            yield from [f"The genotypes showed {what} beyond what was allowed for."] * bool(self._noted(f"({doubt})"))
        if set(config["analyses"]) - {"scores", "sets"}:
            qc = config["qc"]
            limits = [
                f"a minor allele frequency of at least {qc['maf']:g}",
                f"at most {100 * qc['missing']:g}% missing calls",
            ]
            limits += [f"an imputation quality of at least {qc['info']:g}"] * bool(qc["info"]) + [
                f"a Hardy–Weinberg p of at least {qc['hwe']:g}"
            ] * bool(qc["hwe"])
            chosen = ", within the regions or lists that were given" * bool(qc["regions"] or qc["keep"] or qc["drop"])
            yield f"Variants needed {_listed(limits)}{chosen}."
        if config["strata"] and not results.stratum:
            yield f"Every analysis was repeated within each level of {_listed(config['strata'])}."
        if columns := dict.fromkeys(one.column for one in results.differences):
            yield f"Each variant's interaction was compared between the levels of {_listed(columns)}, by a Wald test."

    def _variance(self) -> Iterator[str]:
        results, table = self._results, self._results.tables["variance"]
        pruned = f", pruned to r² ≤ {self._config['qc']['ld_r2']:g}" if self._config["qc"]["ld_r2"] else ""
        if len(own := table[table.analysis == "robust"]):
            n_pairs, n_all = len(own.groupby(PAIR)), len(results.sample_sizes)
            some = f" for {n_pairs:,} of the {n_all:,} pairs" * (n_pairs < n_all)
            calibrated = ", calibrated by simulated traits" * self._config["robust"]["calibrate"]
            yield (
                "The variance explained by genotype (G) and by its interaction with the exposure (G×E) was "
                f"estimated{some} from {_span(own.n_variants)} "
                f"variants{pruned}, by leave-one-out ridge regression in blocks (Kline et al., 2020; Di "
                f"Scipio et al., 2023){calibrated}."
            )
            yield (
                "G×E was said to hold if, on a latent normal scale, its part beyond a uniform amplification "
                "of genetic effects had "
                f"{_level(len(results.pair_findings))}, and was not accounted for by a heritable exposure, "
                "relatives or ancestry."
            )
            if shares := [f"{100 * share:g}% for {trait}" for trait, share in self._config["prevalence"].items()]:
                yield f"Shares of liability assume a prevalence of {_listed(shares)}."
        if len(own := table[table.analysis == "monsterlm"]):
            yield (
                f"G and G×E were estimated from {_span(own.n_variants)} variants{pruned} by MonsterLM (Di Scipio "
                "et al., 2023)."
            )
        if len(results.tables["partition"]):
            annotations = f" and among {_named(self._config['annotations'], 'annotation')}" * bool(
                self._config["annotations"]
            )
            yield (
                f"G and G×E were partitioned by allele frequency{annotations} by the method of moments, with "
                "jackknife errors."
            )
        if len(results.tables["exposures"]):
            yield (
                "The G×E of all exposures was estimated jointly by the method of moments, with each one's part "
                "given the others."
            )
        if (results.tables["blocks"].analysis == "ols").any():
            yield "Each block of variants was fitted by ordinary least squares."

    def _model(self) -> str:
        options, terms = self._config["scan"], ["the exposure", "the covariates"]
        terms += ["their products (Keller, 2014)"] * options["exposure_by_covariates"]
        is_curved = (
            options["exposure_by_covariates"] if options["exposure_curve"] is None else options["exposure_curve"]
        )
        return _listed(terms + ["a quadratic spline in any continuous exposure"] * is_curved)

    def _scan(self) -> Iterator[str]:
        results, options = self._results, self._config["scan"]
        if not (scans := results.scans):
            return
        counts, models = (
            _span(own.get("tested", 0) for own in inflations(results).values()),
            [scan.model for scan in scans],
        )
        if self._config["exposures"]:
            traits: dict[str, dict[str, None]] = {}
            for scan in scans:
                traits.setdefault(MODELS.get(scan.model["trait_type"], scan.model["model"]), {})[scan.trait] = None
            kinds = _listed(f"{kind} for {_some(own)}" if len(traits) > 1 else kind for kind, own in traits.items())
            yield (
                f"We tested {counts} variants for marginal, interaction and joint effects (Westerman et al., "
                f"2021), by {kinds}, adjusting for {self._model()}."
            )
            errors = {
                "the model's errors with a saddlepoint correction in the tails (Dey et al., 2017)"
                if one["saddlepoint"]
                else {"robust": "sandwich errors", "model": "the model's errors"}[one["errors"]]
                for one in models
            }
            yield f"Tests used {', or '.join(sorted(errors))}{', according to the trait' * (len(errors) > 1)}."
            yield from self._counts()
        else:
            yield f"We tested {counts} variants by linear regression."
        further = ["the interactions with the other exposures"] * any("adjusted_interactions" in one for one in models)
        further += [f"{_named(options['condition'], 'variant')}, with their interactions"] * bool(options["condition"])
        further += ["the trait's prediction from the other chromosomes"] * options["predictions"]
        yield from [f"The model also had {_listed(further)}."] * bool(further)
        yield from ["Quantitative traits were rank-normalised."] * any(one.get("scale") == "rank" for one in models)
        if made := [
            words for test, words in FURTHER_TESTS.items() if any(test in scan.points.manhattan for scan in scans)
        ]:
            yield f"We also tested {'; and '.join(made)}."
        yield self._leads(f" and at r² ≥ {options['clump_r2']:g}" * bool(options["clump_r2"]))
        if any(TWO_STEP in scan.points.manhattan for scan in scans):
            yield "In two steps, a lead had to pass its own limit instead."
        if any("verdict" in lead for lead in results.leads):
            own = {"survival": "frailty", "repeated": "the exposure at the first visit"}
            rivals = [
                "dominance",
                *(words for kind, words in own.items() if any(one["trait_type"] == kind for one in models)),
            ]
            rivals.append("its effect on the exposure")
            yield (
                "Each interaction lead was tested again beyond other scales of the trait, amplification, "
                f"{_listed(rivals)}."
            )

    def _counts(self) -> Iterator[str]:
        """Say how many cases or events each trait has, if those traits are few."""
        results, cases, events = self._results, dict[str, list[float]](), dict[str, list[float]]()
        for scan in results.scans:
            if "n_events" in scan.model:
                events.setdefault(scan.trait, []).append(scan.model["n_events"])
            elif scan.model["trait_type"] == "binary":
                cases.setdefault(scan.trait, []).append(results.sample_sizes[scan.pair]["cases"])
        for noun, own in {"cases": cases, "events": events}.items():
            if len(own) > MOST_NAMED:
                yield f"There were {_span(chain(*own.values()))} {noun} for each of {len(own):,} traits."
            elif own:
                yield f"There were {_listed(f'{_span(counts)} {noun} of {trait}' for trait, counts in own.items())}."
        if late := [trait for trait in events if self._config["trait_types"][trait].get("entry")]:
            yield f"Follow-up had delayed entry for {_some(late)}."

    def _leads(self, linked: str = "") -> str:
        options = self._config["scan"]
        return (
            f"Lead variants had p ≤ {options['lead_p']:g}, and were clumped within {options['clump_kb']:g} kb{linked}."
        )

    def _beyond(self) -> Iterator[str]:
        results, options = self._results, self._config["sets"]
        if len(table := results.tables["scores"]):
            yield (
                "We tested the interaction of "
                f"{_named(dict.fromkeys(table.score), 'standardised polygenic score')}, with robust errors, "
                "adjusting for "
                f"{self._model()}, and for the score, its square and its products with the covariates "
                f"({_level(len(table))})."
            )
        if len(table := results.sets):
            masks = f", under {_named(options['masks'], 'mask')}" * bool(options["masks"])
            yield (
                f"We tested the interaction of {counted(table.set.nunique(), 'set')} of variants with a minor "
                f"allele frequency up to {options['maf']:g}{masks}, "
                "given their main effects, by a burden test and SKAT with Beta(1, 25) weights (Wu et al., "
                f"2011), combined by Cauchy's rule (Liu and Xie, 2020; {_level(len(table))})."
            )

    def _pooling(self) -> Iterator[str]:
        results = self._results
        yield (
            f"We pooled {_named(results.cohorts, 'cohort')} by fixed-effect meta-analysis, using gxeflow "
            f"{results.versions['gxeflow']}."
        )
        if results.scans:
            counts, sizes = (
                _span(own.get("tested", 0) for own in inflations(results).values()),
                _span(results.tables["samples"].remaining),
            )
            yield f"The scans had {counts} variants in {sizes} samples."
            if any(scan.points.manhattan["joint"].size for scan in results.scans):
                yield (
                    "Each variant's main effect was moved to the exposure's overall mean, and pooled with "
                    "its interaction by their covariance "
                    "(Manning et al., 2011), which also gave the joint test."
                )
            if any(not scan.points.manhattan["joint"].size for scan in results.scans):
                yield (
                    "Where a main effect was not known, the interaction was pooled alone, by the inverse of its "
                    "variance."
                )
            if self._config["meta"]["genomic_control"]:
                yield (
                    "Each cohort's errors were first widened by its own λ, where that was over 1 (Devlin and "
                    "Roeder, 1999)."
                )
            else:
                yield "No genomic control was applied."
            if any(test in scan.points.manhattan for scan in results.scans for test in ("variance", "curve")):
                yield "Tests of a trait's spread or of a curved interaction were pooled by Fisher's method."
            yield self._leads()
            yield (
                "A lead's interaction was tested beyond amplification, and took any rival explanation that a cohort "
                "had found. Each cohort's own leads were tested for replication in the other cohorts."
            )
        if pooled := [
            words
            for table, words in {"scores": "polygenic scores", "sets": "burdens of rare variants"}.items()
            if len(results.tables[table])
        ]:
            yield f"The interactions of {_listed(pooled)} were pooled by the inverse of their variances."
        yield "Heterogeneity was tested by Cochran's Q."


def _listed(names: Iterable[str]) -> str:
    *first, last = list(names) or [""]
    return f"{', '.join(first)} and {last}" if first else last


def _named(names: Collection[str], noun: str) -> str:
    return counted(len(names), noun) + f" ({_listed(names)})" * (0 < len(names) <= MOST_NAMED)


def _some(traits: Collection[str]) -> str:
    return _listed(traits) if len(traits) <= MOST_NAMED else counted(len(traits), "trait")


def _span(counts: Iterable[float]) -> str:
    known = [int(count) for count in counts if count == count] or [0]
    return f"{min(known):,}" + f" to {max(known):,}" * (max(known) > min(known))


def _level(n_tests: int) -> str:
    return f"p < {LEVEL}" + f"/{n_tests:,}" * (n_tests > 1)
