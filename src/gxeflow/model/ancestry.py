"""What the search for ancestry finds, and the sizes that its cost follows from. `structure.py` does the work."""

from dataclasses import dataclass

from gxeflow.model.arrays import Floats, Integers

SPARE_VECTORS = 10
BASIS_BLOCKS = 6
PASS_LIMIT = 30
NOT_AUTOSOMES = ("X", "Y", "XY", "PAR1", "PAR2", "MT")  # they would give sex as a component


@dataclass(frozen=True)
class Ancestry:
    """`components` is [samples, k]. `explained` is each one's share of the standardised genotypes' variance.

    Clusters are numbered from 1, largest first, and are all 0 if none were asked for.
    """

    components: Floats
    explained: Floats
    clusters: Integers
    n_variants: int
    notes: list[str]
