"""The brief look that every study takes at its cohort: whether it has relatives, and ancestry beyond the covariates."""

from collections.abc import Mapping

import numpy as np

from gxeflow.analyses.ancestry import count_looked_at
from gxeflow.analyses.ancestry.shared import find_shared
from gxeflow.analyses.kinship import Impression
from gxeflow.analyses.kinship.survey import has_relatives
from gxeflow.arrays import Floats
from gxeflow.genotypes.autosomes import Ends
from gxeflow.genotypes.blocks import SampleRows
from gxeflow.genotypes.reader import Genotypes
from gxeflow.linalg.allocation import Allocation


def look_at(
    files: Mapping[str, Genotypes], rows: SampleRows, covariates: Floats, threads: int, *, is_regional: bool
) -> Impression:
    """`covariates` is [samples at `rows`, k]. One short region, if the study `is_regional`, cannot show relatives."""
    ends, count = Ends.of(files), count_looked_at(len(covariates))
    some = np.sort(np.random.default_rng(0).permutation(len(covariates))[:count])
    shared = find_shared(
        ends, {key: own[some] for key, own in rows.items()}, covariates[some], None, count, Allocation()
    )
    return Impression(
        (ends.is_long or not is_regional) and has_relatives(ends, rows, threads), bool(len(shared.explained))
    )
