"""The brief look that every study takes at its cohort: whether it has relatives, and ancestry beyond the covariates."""

from collections.abc import Mapping

import numpy as np

from gxeflow.analyses.ancestry import count_looked_at
from gxeflow.analyses.ancestry.shared import agreed_by_ends
from gxeflow.analyses.kinship import Impression
from gxeflow.analyses.kinship.survey import has_relatives, random_places
from gxeflow.arrays import Floats
from gxeflow.genotypes.autosomes import Ends
from gxeflow.genotypes.blocks import SampleRows
from gxeflow.genotypes.reader import Genotypes
from gxeflow.linalg.allocation import Allocation

LARGEST_FST = 0.15  # a component that explains more of a few variants is their LD


def look_at(
    files: Mapping[str, Genotypes], rows: SampleRows, covariates: Floats, threads: int, *, is_regional: bool
) -> Impression:
    """`covariates` is [samples at `rows`, k]. One short region, if the study `is_regional`, cannot show relatives."""
    ends, count = Ends.of(files), count_looked_at(len(covariates))
    some = random_places(len(covariates), count)
    own_rows, everyone = {key: own[some] for key, own in rows.items()}, np.ones(len(some), dtype=bool)
    has_structure = False
    if ends.is_long or not ends.has_positions:
        explained = agreed_by_ends(ends, own_rows, covariates[some], everyone, count, Allocation()).explained
        has_structure = len(explained) > 0 and (ends.is_long or float(explained[0]) < LARGEST_FST)
    return Impression(
        (ends.is_long or not is_regional) and has_relatives(ends, rows, threads), has_structure, ends.is_long
    )
