"""The columns of a scan's results, and their text in the GWAS Catalog's summary statistics format (GWAS-SSF)."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from gxeflow.analyses.scan import ScanResults, Withheld
from gxeflow.arrays import Floats
from gxeflow.genotypes.blocks import Labels

MISSING = "#NA"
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
ALL_CONTRASTS = "p_all_contrasts"
LAST_COLUMNS = ("refitted", "n_cases")
WITHHELD_COLUMNS = ("id", "note", *MARGINAL, *PLACE, "effect_allele_frequency", "n", *LAST_COLUMNS)

CHROMOSOME_NUMBERS = {"X": "23", "XY": "23", "PAR1": "23", "PAR2": "23", "Y": "24", "MT": "25"}
VALID_CHROMOSOMES = set(map(str, range(1, 26)))
REASONS = {
    Withheld.CONSTANT: "constant in the sample set, or given the covariates",
    Withheld.MISSING: "more missing calls in the sample set than qc.missing",
    Withheld.RARE: "minor allele frequency in the sample set below qc.maf",
    Withheld.SMALL_CELL: "minor allele count below scan.min_cell_count in an exposure group",
    Withheld.COLLINEAR: "the interaction cannot be told from the variant and the covariates",
    Withheld.ONE_CLASS: "an exposure group has no cases, or no controls",
    Withheld.NO_CARRIERS: "no case, or no control, carries one of the alleles",
    Withheld.UNCONVERGED: "the logistic regression with the interaction does not converge",
}
NUMBER, P_VALUE = "%.7g", "%.6fe%+03.0f"
_RSID, _VARIANT_ID, _NEEDS_QUOTES = re.compile(r"rs[0-9]+"), re.compile(r"\w+", re.ASCII), re.compile('[\t\r\n"]')


class VariantTexts:
    """The fields that describe a run of variants."""

    def __init__(self, labels: Labels) -> None:
        ids = labels["id"].tolist()
        chromosome, position, effect, other = (
            [_text(str(value)) for value in labels[name].tolist()] if name in labels else [MISSING] * len(ids)
            for name in ("chromosome", "position", "counted_allele", "other_allele")
        )
        chromosome = [CHROMOSOME_NUMBERS.get(name, name) for name in chromosome]
        effect, other = (
            [MISSING if allele in ("0", ".") else allele for allele in column] for column in (effect, other)
        )
        self.complete = all(MISSING not in column for column in (position, effect, other))
        self.complete &= set(chromosome) <= VALID_CHROMOSOMES
        self.ids = np.array([_text(name) for name in ids], dtype=object)
        self.places = np.array(
            list(map("\t".join, zip(chromosome, position, effect, other, strict=True))), dtype=object
        )
        standard = map("_".join, zip(chromosome, position, other, effect, strict=True))
        names = (
            f"{own if _RSID.fullmatch(own) else MISSING}\t{name if _VARIANT_ID.fullmatch(name) else MISSING}\t{own}"
            for own, name in zip(self.ids, standard, strict=True)
        )
        self.names = np.array(list(names), dtype=object)


def tested_lines(
    texts: VariantTexts, results: ScanResults, term: int, n_samples: int, n_cases: int | None
) -> Iterator[str]:
    chosen, several = results.withheld == Withheld.NO, results.beta.shape[1] > 1
    log_p = results.log_p[:, term]
    head = [results.beta[:, term], results.se[:, term], results.frequency, *_p_value(log_p)]
    tail = [-log_p / math.log(10) + 0.0, results.beta_g, results.se_g, results.cov_g_gxe[:, term]]
    tail += [*_p_value(results.log_p_joint), *_marginal(results), *(_p_value(results.log_p_all) if several else ())]
    tail, cases = [*tail, results.refitted], n_cases or MISSING
    heads = _formatted([NUMBER] * 3 + [P_VALUE], head, chosen)
    tails = _formatted([NUMBER] * 4 + [P_VALUE, NUMBER, NUMBER, P_VALUE] + [P_VALUE] * several + [NUMBER], tail, chosen)
    for place, first, names, last in zip(texts.places[chosen], heads, texts.names[chosen], tails, strict=True):
        yield f"{place}\t{first}\t{names}\t{n_samples}\t{last}\t{cases}\n"


def withheld_lines(texts: VariantTexts, results: ScanResults, n_samples: int, n_cases: int | None) -> Iterator[str]:
    chosen = results.withheld != Withheld.NO
    marginals = _formatted([NUMBER, NUMBER, P_VALUE], _marginal(results), chosen)
    frequencies = _formatted([NUMBER], [results.frequency], chosen)
    fields = (texts.ids[chosen], results.withheld[chosen].tolist(), marginals, texts.places[chosen], frequencies)
    endings = (f"{n_samples}\t{refitted:.0f}\t{n_cases or MISSING}" for refitted in results.refitted[chosen].tolist())
    for name, reason, marginal, place, frequency, ending in zip(*fields, endings, strict=True):
        yield f"{name}\t{REASONS[reason]}\t{marginal}\t{place}\t{frequency}\t{ending}\n"


def _marginal(results: ScanResults) -> list[Floats]:
    return [results.beta_marginal, results.se_marginal, *_p_value(results.log_p_marginal)]


def _p_value(log_p: Floats) -> tuple[Floats, Floats]:
    """Mantissa and exponent, so that no p-value is written as 0."""
    decimal = np.clip(log_p / math.log(10), -1e15, 0)
    exponent = np.floor(decimal)
    return 10 ** (decimal - exponent), exponent


def _formatted(formats: list[str], columns: list[Floats], chosen: Any) -> list[str]:
    rows = np.column_stack(columns)[chosen]
    text = ("\t".join(formats) + "\n") * len(rows) % tuple(rows.ravel().tolist())
    return text.replace("nane+nan", MISSING).replace("nan", MISSING).splitlines()


def _text(value: str) -> str:
    if _NEEDS_QUOTES.search(value):
        return '"' + value.replace('"', '""') + '"'
    return value or MISSING


def as_numbers(labels: Labels, results: ScanResults, term: int, n_samples: int, n_cases: int | None) -> dict[str, Any]:
    """The same columns as arrays, for every variant, tested or withheld."""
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
        "n_cases": n_cases or math.nan,
    }
