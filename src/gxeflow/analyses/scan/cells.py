"""An interaction lead's trait in each genotype and stratum of the exposure, as it was measured and with no model."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from gxeflow.analyses.rows import Z_95
from gxeflow.arrays import Flags, Floats, Integers

CELL_COLUMNS = (
    *("trait", "exposure", "id", "chromosome", "base_pair_location", "effect_allele", "other_allele"),
    *("genotype", "stratum", "n", "n_cases", "mean", "ci_low", "ci_high"),
)
FEWEST = 5  # the mean of fewer samples would come close to giving away one's own value


def cells(
    g: Floats, names: Sequence[str], strata: Integers, trait: Floats, cases: Flags | None
) -> Iterator[dict[str, Any]]:
    """Yield a row for each count of the allele in each stratum. A dosage counts as the nearest whole number."""
    for genotype in range(3):
        has_it = g.round() == genotype
        for number, name in enumerate(names):
            values = (trait if cases is None else cases)[has_it & (strata == number)]
            row: dict[str, Any] = {"genotype": genotype, "stratum": name, "n": (count := len(values))}
            row["n_cases"] = None if cases is None else int(values.sum())
            if count >= FEWEST:
                mean = centre = float(values.mean())
                reach = Z_95 * float(values.std(ddof=1)) / math.sqrt(count)
                if cases is not None:  # Wilson's interval, which holds with few cases
                    share = Z_95**2 / count
                    centre = (mean + share / 2) / (1 + share)
                    reach = math.sqrt(share * mean * (1 - mean) + share**2 / 4) / (1 + share)
                row |= {"mean": mean, "ci_low": centre - reach, "ci_high": centre + reach}
            yield row
