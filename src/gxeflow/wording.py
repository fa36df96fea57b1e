"""Counts, numbers and names, as messages, file names and the report spell them."""

import hashlib
import math
import re
from enum import StrEnum

UNKNOWN = "–"
# Notes that begin so are among the headlines.
MANY_RELATIVES = "many of the samples are relatives"
MORE_ANCESTRY = "the genotypes show more ancestry than the covariates"
UNEXPLAINED_INFLATION = "the marginal tests are inflated far beyond what the trait's G explains"
UNEXPLAINED_INTERACTIONS = "the interaction tests are inflated far beyond what the pair's G×E explains"
UNADJUSTED_SLOPES = "the scan does not allow for ancestries that differ in the exposure's effect"
# Those that give an interaction lead the verdict `cohort`.
COHORT_DOUBTS = MANY_RELATIVES, MORE_ANCESTRY, UNEXPLAINED_INTERACTIONS, UNADJUSTED_SLOPES
FOUND_RELATIVES, FOUND_ANCESTRY = "relatives were found", "ancestry was found that the covariates lack"

HERITABLE_EXPOSURE = "the exposure is heritable"

EVERYONE = "all"  # the `group` that is no ancestry cluster
NO_EXPOSURE = "(none)"  # the `exposure` of a study that has none
TWO_STEP = "two_step"
OF_THE_INTERACTION = "interaction", TWO_STEP  # the tests whose leads get a verdict
LEVEL = 0.05  # which a study shares among its pairs
LONGEST_BYTES = 64
FORMULA_STARTS = ("=", "+", "-", "@")
# Signs alone, such as -/-; +ve and -ve; and a signed number, perhaps with words after it, such as -5 to 0.
_NO_FORMULA = re.compile(r".|[-+/]+|[-+](ve|(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?(%| ?[^\W\d][\w .%-]*)?)")


class Verdict(StrEnum):
    """What a pair's G×E, or a lead's interaction, comes to once its rival explanations are tested."""

    HOLDS = "holds"
    WEAKENED = "weakened"
    SIZE_ONLY = "size only"
    SCALE = "scale"
    DOMINANCE = "dominance"
    EXPOSURE = "exposure"
    X_CODING = "x coding"
    FRAILTY = "frailty"
    FIRST_VISIT = "first visit"
    COHORT = "cohort"
    NONE = "none"

    @property
    def meaning(self) -> str:
        """What it says of the finding, as the rest of a sentence."""
        return _MEANINGS[self]


_MEANINGS = {
    Verdict.HOLDS: "is beyond every rival explanation that was tested",
    Verdict.WEAKENED: "is weakened by a rival explanation, though not explained by it",
    Verdict.SIZE_ONLY: "is a change of size only, which cannot be told from amplification",
    Verdict.SCALE: "is amplification or scale, which cannot be told apart",
    Verdict.DOMINANCE: "cannot be told from dominance",
    Verdict.EXPOSURE: "cannot be told from an effect through the exposure",
    Verdict.X_CODING: "cannot be told from the coding of X in males",
    Verdict.FRAILTY: "cannot be told from unmeasured differences in risk, which wear down a strong effect",
    Verdict.FIRST_VISIT: "cannot be told from one with the exposure at the first visit, such as a birth cohort's",
    Verdict.COHORT: "cannot be told from relatives or ancestry that the analysis does not allow for",
    Verdict.NONE: "shows no sign of being there",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def pair_name(trait: str, exposure: str) -> str:
    return trait if exposure == NO_EXPOSURE else f"{trait} × {exposure}"


def test_title(test: str) -> str:
    """Name one of a scan's tests at the start of a label."""
    return {TWO_STEP: "Two steps", "3df": "3 df"}.get(test, test.capitalize())


def percent(share: float) -> str:
    return UNKNOWN if math.isnan(share) else f"{100 * share:z.1f}%".replace("-", "−")


def p_value(neg_log_10: float) -> str:
    """Spell a p-value from its −log10, since the smallest do not fit a float."""
    if not math.isfinite(neg_log_10):
        return UNKNOWN if math.isnan(neg_log_10) else "0"
    if neg_log_10 < 3:
        return f"{10**-neg_log_10:.2g}"
    whole = math.ceil(neg_log_10)
    mantissa, carried = f"{10 ** (whole - neg_log_10):.1e}".split("e")
    return f"{mantissa}e{int(carried) - whole}"


def height_of(p: str | float | None) -> float:
    """Give −log10 of a p-value that may be text too small for a float."""
    mantissa, _, power = str("nan" if p in (None, "NA") else p).partition("e")
    return math.inf if float(mantissa) == 0 else -math.log10(float(mantissa)) - int(power or 0)


def significant(value: float) -> str:
    return UNKNOWN if math.isnan(value) else f"{value:.3g}".replace("-", "−", value < 0)


def whole(count: float) -> str:
    return UNKNOWN if math.isnan(count) else f"{int(count):,}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def scan_file_name(stem: str, level: str | None = None) -> str:
    """Name a scan's file, or one contrast's. A level gets a mark if it could be taken for the withheld file."""
    mark = "~" if level and level.casefold() == "withheld" else ""
    return f"{stem}.{file_name_part(level)}{mark}.tsv.gz" if level else f"{stem}.tsv.gz"


def file_name_part(name: str) -> str:
    """Make a name safe to use in a file's name.

    What a path would misread is written as in a URL, and a long name is shortened. The metadata has it whole.
    """
    safe = re.sub(r"^\.|[\x00-\x1f\x7f%/\\]", lambda found: f"%{ord(found[0]):02X}", name)
    if len(safe.encode()) <= LONGEST_BYTES:
        return safe
    return (
        f"{safe.encode()[: LONGEST_BYTES - 9].decode(errors='ignore')}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    )


def is_formula(name: str) -> bool:
    """Whether a spreadsheet would run a cell that holds this name."""
    return name.lstrip().startswith(FORMULA_STARTS) and not _NO_FORMULA.fullmatch(name.strip())
