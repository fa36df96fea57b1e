"""The fits of a stretch of blocks as one piece, with their sums added up.

`robust` has sums for each sample and trait, which for a biobank are half a gigabyte in every block. A fused job
adds them up as it goes. What the standard errors need of a whole chromosome is then a few numbers, so the job stores
those, and the values by sample only once.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses.regression import BlockFit
from gxeflow.arrays import Floats
from gxeflow.genotypes.blocks import Block
from gxeflow.pipeline.pieces import Pieces
from gxeflow.pipeline.tasks import GenomeFit

Arrays = Mapping[str, NDArray[Any]]
BY_BLOCK = ("n_samples", "columns", "rank", "intercept", "r2", "iterations", "residual", "absorbed", "left_out")
ADDED_UP = ("sums", "probe_sums")
KEPT_APART = ("moments", "trait_moments")


@dataclass(frozen=True)
class SummedFits:
    """`packed` has the blocks' fits, of which the last of each chromosome carries the sums of them all.

    Those of whole chromosomes are condensed, and `by_sample` has the total of what they gave up.
    """

    packed: Arrays
    by_sample: Arrays


@dataclass(frozen=True)
class FittedBlock:
    """The finished fits of one block and the provenance of each, under their models' names.

    `chromosome` is the block's own, or the name of a file that gives none. `of_genome` has sums that count
    for the whole genome alone, as their chromosomes' have been condensed.
    """

    block: Block
    chromosome: str | None
    fits: Mapping[str, BlockFit]
    provenance: Mapping[str, Mapping[str, Any]]
    of_genome: Mapping[str, Floats] = field(default_factory=dict)


def stacked(fits: Sequence[BlockFit], group: str) -> dict[str, NDArray[Any]]:
    return {name: np.array([getattr(fit, group)[name] for fit in fits]) for name in getattr(fits[0], group)}


def pack(fits: Sequence[BlockFit]) -> dict[str, NDArray[Any]]:
    """Put the fits into few arrays, since HDF5 takes as long over a small one as over a megabyte."""
    packed = {name: np.array([getattr(fit, name) for fit in fits]) for name in BY_BLOCK}
    packed["refusal"] = np.array([(fit.refusal or "").encode() for fit in fits])
    for term in fits[0].kept:
        packed[f"sizes.{term}"] = np.array([len(fit.kept[term]) for fit in fits])
        packed[f"kept.{term}"] = np.concatenate([fit.kept[term] for fit in fits])
        packed[f"coefficients.{term}"] = np.ascontiguousarray(
            np.concatenate([fit.coefficients[term] for fit in fits]).T
        )
    for group in KEPT_APART:
        packed |= {f"{group}.{name}": own for name, own in stacked(fits, group).items()}
    for number, fit in enumerate(fits):
        packed |= {f"{group}.{number}.{name}": own for group in ADDED_UP for name, own in getattr(fit, group).items()}
    return packed


def unpack(packed: Arrays) -> Iterator[BlockFit]:
    def under(prefix: str) -> dict[str, NDArray[Any]]:
        return {name.removeprefix(prefix): values for name, values in packed.items() if name.startswith(prefix)}

    edges = {term: np.cumsum([0, *sizes]) for term, sizes in under("sizes.").items()}
    apart = {group: under(f"{group}.") for group in KEPT_APART}
    for number, refusal in enumerate(packed["refusal"].tolist()):
        runs = {term: slice(*own[number : number + 2]) for term, own in edges.items()}
        fields: dict[str, Any] = {
            name: packed[name][number] if packed[name].ndim > 1 else packed[name].item(number) for name in BY_BLOCK
        }
        fields |= {group: {name: own[number] for name, own in values.items()} for group, values in apart.items()}
        fit = BlockFit(
            coefficients={term: packed[f"coefficients.{term}"][:, run].T for term, run in runs.items()},
            kept={term: packed[f"kept.{term}"][run] for term, run in runs.items()},
            **fields,
        )
        sums, probe_sums = (under(f"{group}.{number}.") for group in ADDED_UP)
        yield replace(fit, sums=sums, probe_sums=probe_sums, refusal=refusal.decode() or None)


def stretch_label(stretch: range) -> str:
    return f"{stretch.start}-{stretch.stop}"


def stored_stretches(pieces: Pieces, fit: GenomeFit) -> list[range] | None:
    """Find stored stretches that make up the genome, if any do. Other hardware may have cut it in other places."""
    reached: dict[int, list[range]] = {0: []}
    for start, stop in sorted(tuple(map(int, label.split("-"))) for label in pieces.find(fit)):
        if start in reached:
            reached.setdefault(stop, [*reached[start], range(start, stop)])
    return reached.get(len(fit.blocks.parts))


def count_stored(pieces: Pieces, fits: Sequence[GenomeFit]) -> tuple[int, int]:
    """Count the regressions of one batch's fits that are stored, and all that it has."""
    are_stored = [part.key in pieces.find(fit.fitting) for fit in fits for part in fit.blocks.parts]
    return len(are_stored) if stored_stretches(pieces, fits[0]) else sum(are_stored), len(are_stored)


def fitted_blocks(pieces: Pieces, fits: Sequence[GenomeFit]) -> Iterator[FittedBlock]:
    """Read what is stored of one batch's fits, block by block, whichever route made it."""
    first, parts = fits[0], fits[0].blocks.parts
    if stretches := stored_stretches(pieces, first):  # only analyses of one model have their sums added up
        name = first.fitting.model.name
        for stretch in stretches:
            summed, provenance = pieces.read(first, stretch_label(stretch), SummedFits, lazily=True)
            for number, fit in zip(stretch, unpack(summed.packed), strict=True):
                part, of_genome = parts[number], summed.by_sample if number == stretch.start else {}
                yield FittedBlock(part.block, part.chromosome, {name: fit}, {name: provenance}, of_genome)
        return
    for part in parts:
        stored = (fit.fitting for fit in fits if part.key in pieces.find(fit.fitting))
        found = {fitting.model.name: pieces.read(fitting, part.key, BlockFit) for fitting in stored}
        own, provenances = (
            {name: one for name, (one, _) in found.items()},
            {name: one for name, (_, one) in found.items()},
        )
        yield FittedBlock(part.block, part.chromosome, own, provenances)
