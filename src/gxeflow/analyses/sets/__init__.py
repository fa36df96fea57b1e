"""`sets`: burden and SKAT tests of the interaction of a set of rare variants, given each one's main effect.

| Step | Module |
| --- | --- |
| The sets and their masks, from the user's files | `lists.py` |
| One trait's model, and its tests of one set | `model.py` |
| The tails of their statistics | `tails.py` |
| All the sets of a chromosome, for several traits | `run.py` |
"""

from dataclasses import dataclass
from typing import Any

from gxeflow.arrays import Floats

# What is kept of each test, in this order. The p-values are natural logarithms.
NUMBERS = ("n_variants", "n_carriers", "beta_burden", "se_burden", "p_burden", "p_skat", "p_value", "p_main", "note")
COLUMNS = (
    *("trait", "exposure", "set", "mask", *NUMBERS[:7], "neg_log_10_p_value", *NUMBERS[7:]),
    *("chromosome", "base_pair_location"),
)
FEWEST_CARRIERS = 5
MOST_ENTRIES = 30_000_000  # of a set's carriers × columns
FEW, UNINFORMATIVE, POOLED = 1, 2, 3
NOTES = {
    FEW: f"fewer than {FEWEST_CARRIERS} carriers",
    UNINFORMATIVE: "the carriers of each variant do not differ in the exposure, or have no cases",
    POOLED: "the set is so large that its rarest variants count as one",
}


@dataclass(frozen=True)
class TestedSets:
    """One pair's `NUMBERS` for some sets and masks, or why it has none."""

    numbers: Floats
    units: dict[str, Any]
    refusal: str | None = None
