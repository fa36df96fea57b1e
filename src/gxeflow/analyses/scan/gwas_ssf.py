"""The columns of a scan's results, and their text in the GWAS Catalog's summary statistics format (GWAS-SSF)."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses.scan import NullDesign, NullFit, Stratum
from gxeflow.analyses.scan.results import ScanResults, Withheld
from gxeflow.arrays import Flags, Floats, Integers
from gxeflow.files.formatting import MISSING, Field, LogP, Texts, format_lines
from gxeflow.genotypes.blocks import Labels
from gxeflow.genotypes.variants import HUMAN

PLACE = ("chromosome", "base_pair_location", "effect_allele", "other_allele")
MARGINAL = ("beta_marginal", "se_marginal", "p_marginal")
COLUMNS = (
    *PLACE,
    *("beta", "standard_error", "effect_allele_frequency", "p_value", "rsid", "variant_id", "id", "n"),
    *("neg_log_10_p_value", "beta_g", "se_g", "cov_g_gxe", "p_joint", *MARGINAL),
)
LABEL_COLUMNS = {
    "id": "id",
    "chromosome": "chromosome",
    "position": "base_pair_location",
    "counted_allele": "effect_allele",
    "other_allele": "other_allele",
}
ALL_CONTRASTS, ALL_EXPOSURES = "p_all_contrasts", "p_all_exposures"
LAST_COLUMNS = ("refitted", "n_cases", "info")
MODEL_COLUMNS = ("model_se_marginal", "model_se_g", "model_standard_error", "model_cov_g_gxe")
WITHHELD_COLUMNS = ("id", "note", *MARGINAL, *PLACE, "effect_allele_frequency", "n", *LAST_COLUMNS)

CHROMOSOME_NUMBERS = {"X": "23", "XY": "23", "PAR1": "23", "PAR2": "23", "Y": "24", "MT": "25"}
REASONS = {
    Withheld.CONSTANT: "constant in the sample set, or given the covariates",
    Withheld.MISSING: "more missing calls in the sample set than qc.missing",
    Withheld.RARE: "minor allele frequency in the sample set below qc.maf",
    Withheld.SMALL_CELL: "minor allele count below scan.min_cell_count in an exposure group",
    Withheld.COLLINEAR: "the interaction cannot be told from the variant and the covariates",
    Withheld.ONE_CLASS: "an exposure group has no cases, or no controls",
    Withheld.NO_CARRIERS: "no case, or no control, carries one of the alleles",
    Withheld.UNCONVERGED: "the logistic regression with the interaction does not converge",
    Withheld.NO_MODEL: "the trait's model cannot be fitted on the samples that this variant's file has",
}
_RSID, _VARIANT_ID, _NEEDS_QUOTES = re.compile(r"rs[0-9]+"), re.compile(r"\w+", re.ASCII), re.compile('[\t\r\n"]')


class Tested(NamedTuple):
    """One scan of some variants, with their imputation quality, and the samples and cases that it had for them.

    If the exposures are adjusted for each other, `log_p_exposures` is the test of all their interactions.
    """

    results: ScanResults
    info: Floats
    n_samples: int | Floats
    n_cases: int | Floats | None
    log_p_exposures: Floats | None = None


@dataclass(frozen=True)
class ScanColumns:
    """What one exposure's files have, beyond the columns of every scan.

    `strata` has the places of its own among the design's counted strata, of which there are `n_strata`.
    """

    design: NullDesign
    term: int | None
    has_sandwich: bool
    strata: dict[int, Stratum]
    n_strata: int

    @classmethod
    def of(cls, whole: NullDesign, fit: NullFit, exposure: str, errors: str) -> "ScanColumns":
        design, counted = whole.apart.get(exposure, whole), whole.counted_strata(is_binary=fit.n_cases is not None)
        is_own = (one.exposure in (None, exposure) and bool(one.level) == bool(design.stratum_names) for one in counted)
        strata = dict(compress(enumerate(counted), is_own))
        term = list(whole.apart).index(exposure) if whole.apart else None
        return cls(design, term, errors == "robust" and not fit.imbalanced, strata, len(counted))

    def own(self, tested: Tested) -> Tested:
        """This exposure's part. Tests that were stored by an earlier version, or never made, have no strata."""
        results = tested.results
        if self.term is not None:
            results, tested = results.of_term(self.term), tested._replace(log_p_exposures=results.log_p_all)
        unknown = np.full((len(results.withheld), self.n_strata), np.nan)
        n_in, frequency_in = (
            (one if one.size else unknown)[:, list(self.strata)] for one in (results.n_in, results.frequency_in)
        )
        return tested._replace(results=replace(results, n_in=n_in, frequency_in=frequency_in))

    @property
    def names(self) -> list[str]:
        names = [*COLUMNS, *[ALL_CONTRASTS] * (self.design.terms.shape[1] > 1), *LAST_COLUMNS]
        names += [*[ALL_EXPOSURES] * (self.term is not None), *MODEL_COLUMNS * self.has_sandwich]
        return names + [f"{measure}_in_{one.name}" for one in self.strata.values() for measure in ("n", "frequency")]

    def further(self, results: ScanResults, term: int) -> list[Floats]:
        """The values of the last columns: the model's errors, and the strata."""
        errors = [results.model_se_marginal, results.model_se_g, results.model_se[:, term], results.model_cov[:, term]]
        return errors * self.has_sandwich + list(chain(*zip(results.n_in.T, results.frequency_in.T, strict=True)))


def published_chromosome(name: str, autosomes: int) -> str:
    """The standard's numbers for X, Y and MT, unless the species has autosomes of those numbers."""
    return CHROMOSOME_NUMBERS.get(name, name) if autosomes <= HUMAN else name


@dataclass(frozen=True)
class VariantTexts:
    """The fields that describe a run of variants.

    `order` rises with the chromosome and then the position, and is 0 for a variant that GWAS-SSF does not allow.
    """

    ids: Texts
    places: Texts
    names: Texts
    order: Integers

    def take(self, chosen: Flags) -> "VariantTexts":
        return VariantTexts(
            self.ids.take(chosen), self.places.take(chosen), self.names.take(chosen), self.order[chosen]
        )

    @classmethod
    def of(cls, labels: Labels, autosomes: int = HUMAN) -> "VariantTexts":
        ids = labels["id"].tolist()
        chromosome, position, effect, other = (
            [as_field(str(value)) for value in labels[name].tolist()] if name in labels else [MISSING] * len(ids)
            for name in ("chromosome", "position", "counted_allele", "other_allele")
        )
        spelt = {name: published_chromosome(name, autosomes) for name in set(chromosome)}
        chromosome = list(map(spelt.__getitem__, chromosome))
        effect, other = (
            [MISSING if allele in ("0", ".") else allele for allele in column] for column in (effect, other)
        )
        ids, places = (
            list(map(as_field, ids)),
            list(map("\t".join, zip(chromosome, position, effect, other, strict=True))),
        )
        first, second = other, effect
        if "reference_allele" in labels:
            is_reference = np.strings.upper(effect) == labels["reference_allele"]
            first, second = (np.where(is_reference, *pair).tolist() for pair in ((effect, other), (other, effect)))
        standard = map("_".join, zip(chromosome, position, first, second, strict=True))
        names = [
            f"{own if _RSID.fullmatch(own) else MISSING}\t{name if _VARIANT_ID.fullmatch(name) else MISSING}\t{own}"
            for own, name in zip(ids, standard, strict=True)
        ]
        number_of = {str(number): number for number in range(1, 26 if autosomes <= HUMAN else HUMAN + 1)}
        numbers, at = np.array([number_of.get(name, 0) for name in chromosome], np.int64), labels.get("position", 0)
        are_bases = np.array([not (one + two).strip("ACGTacgt") for one, two in zip(effect, other, strict=True)], bool)
        order = np.where((numbers > 0) & (at > 0) & are_bases, (numbers << 54) + at, 0)
        return cls(Texts.of(ids), Texts.of(places), Texts.of(names), order)


@dataclass
class Conformity:
    """Whether a file's rows, as they are written, are what GWAS-SSF allows."""

    n_invalid: int = 0
    is_sorted: bool = True
    _last: int = 0

    def add(self, order: Integers) -> None:
        valid = np.r_[self._last, order[order > 0]]
        self.n_invalid += len(order) + 1 - len(valid)
        self.is_sorted, self._last = self.is_sorted and bool((np.diff(valid) >= 0).all()), int(valid[-1])

    def warnings(self) -> list[str]:
        if self.n_invalid:
            return [
                "the scan's files are not valid GWAS-SSF, as some variants lack a position, alleles of A, C, G and "
                "T, or a human chromosome; `variants` can give them, and `qc.drop` leaves variants out"
            ]
        unsorted = (
            "the scan's files are not valid GWAS-SSF, as the variants are not in order of chromosome and position"
        )
        return [unsorted] * (not self.is_sorted)


def header_line(columns: Sequence[str]) -> bytes:
    return ("\t".join(map(as_field, columns)) + "\n").encode()


def tested_lines(texts: VariantTexts, tested: Tested, term: int, further: Sequence[Field] = ()) -> NDArray[np.uint8]:
    results, info, n_samples, n_cases, log_p_exposures = tested
    log_p, several = results.log_p[:, term], results.beta.shape[1] > 1
    fields: list[Field] = [texts.places, results.beta[:, term], results.se[:, term], results.frequency, LogP(log_p)]
    fields += [texts.names, _count(n_samples), -log_p / math.log(10), results.beta_g, results.se_g]
    fields += [results.cov_g_gxe[:, term], LogP(results.log_p_joint), *_marginal(results)]
    fields += [*[LogP(results.log_p_all)] * several, results.refitted, _count(n_cases), info]
    fields += [] if log_p_exposures is None else [LogP(log_p_exposures)]
    return format_lines([*fields, *further], results.withheld == Withheld.NO)


def withheld_lines(texts: VariantTexts, tested: Tested) -> NDArray[np.uint8]:
    results, info, n_samples, n_cases, _ = tested
    chosen = results.withheld != Withheld.NO
    reasons, sizes = [REASONS[reason].encode() for reason in results.withheld[chosen].tolist()], chosen.astype(np.int64)
    sizes[chosen] = list(map(len, reasons))
    notes = Texts(np.frombuffer(b"".join(reasons), np.uint8), np.r_[0, sizes.cumsum()])
    fields: list[Field] = [texts.ids, notes, *_marginal(results), texts.places, results.frequency, _count(n_samples)]
    return format_lines([*fields, results.refitted, _count(n_cases), info], chosen)


def _count(count: int | Floats | None) -> Field:
    return count if isinstance(count, np.ndarray) else str(count or MISSING)


def _marginal(results: ScanResults) -> list[Field]:
    return [results.beta_marginal, results.se_marginal, LogP(results.log_p_marginal)]


def as_field(value: str) -> str:
    if _NEEDS_QUOTES.search(value):
        return '"' + value.replace('"', '""') + '"'
    return value or MISSING


def as_numbers(labels: Labels, tested: Tested, columns: ScanColumns, term: int) -> dict[str, Any]:
    """The same columns as arrays, for every variant, tested or withheld."""
    results, info, n_samples, n_cases, _ = tested
    further = columns.further(results, term)
    return {column: labels[name] for name, column in LABEL_COLUMNS.items() if name in labels} | {
        "effect_allele_frequency": results.frequency,
        "n": n_samples,
        "beta": results.beta[:, term],
        "standard_error": results.se[:, term],
        "p_value": np.exp(results.log_p[:, term]),
        "neg_log_10_p_value": results.log_p[:, term] / -math.log(10),
        "beta_g": results.beta_g,
        "se_g": results.se_g,
        "cov_g_gxe": results.cov_g_gxe[:, term],
        "p_joint": np.exp(results.log_p_joint),
        ALL_CONTRASTS: np.exp(results.log_p_all),
        "beta_marginal": results.beta_marginal,
        "se_marginal": results.se_marginal,
        "p_marginal": np.exp(results.log_p_marginal),
        "note": [REASONS.get(reason) for reason in results.withheld.tolist()],
        "refitted": results.refitted.astype(bool),
        "n_cases": math.nan if n_cases is None else n_cases,
        "info": info,
        **({} if tested.log_p_exposures is None else {ALL_EXPOSURES: np.exp(tested.log_p_exposures)}),
        **dict(zip(columns.names[len(columns.names) - len(further) :], further, strict=True)),
    }
