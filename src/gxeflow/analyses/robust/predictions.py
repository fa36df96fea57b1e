"""What `robust`'s fits predict of a trait from all chromosomes but one, for a scan to adjust for.

Each block gives every sample's G and G×E value from the other samples, u. A chromosome has four sums of those: for
each component the plain one, and one that weights a block by how much it explains. The trait's regression on the
genome's four sums mixes them, and so shrinks the blocks' weights towards each other as far as they are noise.
"""

import re
from collections.abc import Collection, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses.regression import PREDICTIONS, BlockFit
from gxeflow.arrays import Floats, Integers
from gxeflow.errors import InputError

PLACE = "key `scan.predictions`"
OF_ALL, OF_NONE = "of all", "of none"
UNPLACED = ("0", "NA")
_USUAL_NAME = re.compile(r"[1-9]\d*|X|Y|XY|PAR[12]|MT")
STORED_BYTES = 16  # for each chromosome, trait and sample


def name_among(chromosome: str | None, known: Collection[str]) -> str:
    """The name of the predictions that a chromosome's scan takes: none, if they might hold its own variants."""
    if chromosome is None:
        raise InputError("needs each variant's chromosome, and some genotypes have none; see `variants`", place=PLACE)
    if chromosome in known and chromosome not in UNPLACED:
        return chromosome
    names = {chromosome, *(name for name in known if name not in (OF_ALL, OF_NONE, *UNPLACED))}
    return OF_ALL if all(map(_USUAL_NAME.fullmatch, names)) else OF_NONE


def unpredicted(fitted: set[str], scanned: set[str]) -> list[str]:
    """A warning of the scanned chromosomes that get no predictions."""
    placed = fitted - set(UNPLACED)
    names = sorted(name for name in scanned if name_among(name, fitted) == OF_NONE or not placed - {name})
    warning = (
        f"`scan.predictions` has no effect on chromosome {', '.join(names[:5])}{', …' if len(names) > 5 else ''}: "
        "`robust` has no variants that are known to lie on another"
    )
    return [warning] if names else []


def predict(
    fits: Iterable[tuple[str | None, BlockFit]], residuals: Floats, order: Integers
) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Yield each chromosome's name, and the predictions [traits, samples] from the other chromosomes.

    `residuals` is [traits, samples]. The fits come with their chromosomes, and have the samples in `order`.
    """
    sums: dict[str, Floats] = {}
    total = np.zeros((len(residuals), 4, len(order)), np.float32)
    for chromosome, fit in fits:
        name_among(chromosome, ())
        if fit.refusal:
            raise InputError(f"`robust` has no predictions: {fit.refusal}", place=PLACE)
        if (own := fit.sums.get(PREDICTIONS)) is not None and chromosome not in UNPLACED:
            total += own
            sums[str(chromosome)] = own + sums[chromosome] if chromosome in sums else own
    mixes = np.array(
        [np.linalg.lstsq(own.T.astype(float), r[order])[0] for own, r in zip(total, residuals, strict=True)]
    )
    mixes = (mixes / np.abs(mixes).max(1, keepdims=True).clip(1e-300)).astype(np.float32)  # a covariate needs no units
    places = np.argsort(order)
    for name in (*sums, OF_ALL, OF_NONE):
        others = total - sums.get(name, 0) if sums.keys() - {name} and name != OF_NONE else np.zeros_like(total)
        yield name, np.einsum("tk,tkn->tn", mixes, others)[:, places]
