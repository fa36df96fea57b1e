"""Whether a scan's inflation λ is more than true effects account for. Each function takes a row of `inflation.tsv`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gxeflow.analyses.rows import Z_95
from gxeflow.wording import UNEXPLAINED_INFLATION, UNEXPLAINED_INTERACTIONS

NOTABLE = 1.2  # beyond twice λ's own standard error, which is about 2.5 / √tests
EXPLAINED_BY = {"marginal": "G", "interaction": "GxE"}
INFLATED = (
    f"the interaction tests have a λ over {NOTABLE}. G×E all over the genome does that, and only `robust` beside a "
    "scan shows whether there is enough"
)


def is_inflated(row: Mapping[str, Any]) -> bool:
    return bool(row["lambda"] > NOTABLE + 5 / math.sqrt(row["n_variants"]))


def unexplained_inflation(
    row: Mapping[str, Any], estimates: Sequence[tuple[float, float]], n_samples: int, ld_score: float
) -> Iterator[str]:
    """Warn if λ is larger than the test's component accounts for, by any of its `estimates` with their errors.

    Effects all over the genome raise the mean χ² by samples × variance / independent variants, and the median by less.
    """
    independent, (values, errors) = row["n_variants"] / ld_score, np.array(estimates).T
    explained, at_most = (
        np.clip(np.fmax.reduce(one), 0, 1) * n_samples / independent for one in (values, values + Z_95 * errors)
    )
    if row["lambda"] > NOTABLE + 2 * at_most + 7 / math.sqrt(independent):
        start, name = (UNEXPLAINED_INFLATION, "G") if row["test"] == "marginal" else (UNEXPLAINED_INTERACTIONS, "G×E")
        yield (
            f"{start}: their λ is {row['lambda']:.2f}, and {name} accounts for {1 + explained:.2f}. Unmeasured "
            "ancestry or relatives do that; see `ancestry.components` and `samples.kinship`"
        )
