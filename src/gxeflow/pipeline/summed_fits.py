"""The fits of a stretch of blocks in one file, with their sums added up.

`robust` has sums for each sample and trait, which for a biobank are half a gigabyte in every block. A fused job
adds them up as it goes. What the standard errors need of a whole chromosome is then a few numbers, so the job stores
those, and the values by sample only once.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses.regression import BlockFit
from gxeflow.files.records import stored_as

if TYPE_CHECKING:
    from gxeflow.pipeline.schedule import Schedule

Arrays = Mapping[str, NDArray[Any]]
BY_BLOCK = ("n_samples", "columns", "rank", "intercept", "r2", "iterations", "residual", "absorbed", "left_out")
ADDED_UP = ("sums", "probe_sums")
KEPT_APART = ("moments", "trait_moments")


@stored_as("SummedFits")
@dataclass(frozen=True)
class SummedFits:
    """`packed` has the blocks' fits, of which the last of each chromosome carries the sums of them all.

    Those of whole chromosomes are condensed, and `by_sample` has the total of what they gave up.
    """

    packed: Arrays
    by_sample: Arrays


def stacked(fits: Sequence[BlockFit], field: str) -> dict[str, NDArray[Any]]:
    return {name: np.array([getattr(fit, field)[name] for fit in fits]) for name in getattr(fits[0], field)}


def pack(fits: Sequence[BlockFit]) -> dict[str, NDArray[Any]]:
    """In few arrays, since HDF5 takes as long over a small one as over a megabyte."""
    packed = {name: np.array([getattr(fit, name) for fit in fits]) for name in BY_BLOCK}
    packed["refusal"] = np.array([(fit.refusal or "").encode() for fit in fits])
    for term in fits[0].kept:
        packed[f"sizes.{term}"] = np.array([len(fit.kept[term]) for fit in fits])
        packed[f"kept.{term}"] = np.concatenate([fit.kept[term] for fit in fits])
        packed[f"coefficients.{term}"] = np.ascontiguousarray(
            np.concatenate([fit.coefficients[term] for fit in fits]).T
        )
    for field in KEPT_APART:
        packed |= {f"{field}.{name}": own for name, own in stacked(fits, field).items()}
    for number, fit in enumerate(fits):
        packed |= {f"{field}.{number}.{name}": own for field in ADDED_UP for name, own in getattr(fit, field).items()}
    return packed


def unpack(packed: Arrays) -> Iterator[BlockFit]:
    def under(prefix: str) -> dict[str, NDArray[Any]]:
        return {name.removeprefix(prefix): values for name, values in packed.items() if name.startswith(prefix)}

    edges = {term: np.cumsum([0, *sizes]) for term, sizes in under("sizes.").items()}
    apart = {field: under(f"{field}.") for field in KEPT_APART}
    for number, refusal in enumerate(packed["refusal"].tolist()):
        runs = {term: slice(*own[number : number + 2]) for term, own in edges.items()}
        fields: dict[str, Any] = {
            name: packed[name][number] if packed[name].ndim > 1 else packed[name].item(number) for name in BY_BLOCK
        }
        fields |= {field: {name: own[number] for name, own in values.items()} for field, values in apart.items()}
        fit = BlockFit(
            coefficients={term: packed[f"coefficients.{term}"][:, run].T for term, run in runs.items()},
            kept={term: packed[f"kept.{term}"][run] for term, run in runs.items()},
            **fields,
        )
        sums, probe_sums = (under(f"{field}.{number}.") for field in ADDED_UP)
        yield replace(fit, sums=sums, probe_sums=probe_sums, refusal=refusal.decode() or None)


def summed_path(schedule: "Schedule", model: str, batch: str, stretch: range) -> Path:
    name = f"{model}.{batch}.{schedule.plan.blocking}.{stretch.start}-{stretch.stop}.h5"
    return schedule.plan.paths.summed_fits / name


def stored_stretches(schedule: "Schedule", model: str, batch: str) -> list[range] | None:
    """Stored stretches that make up the genome, if any do. Other hardware may have cut it in other places."""
    folder, stored = schedule.plan.paths.summed_fits, []
    for path in folder.glob(f"{model}.{batch}.{schedule.plan.blocking}.*-*.h5"):
        if found := re.search(r"\.(\d+)-(\d+)\.h5$", path.name):
            stored.append((int(found[1]), int(found[2])))
    reached: dict[int, list[range]] = {0: []}
    for start, stop in sorted(stored):
        if start in reached:
            reached.setdefault(stop, [*reached[start], range(start, stop)])
    return reached.get(len(schedule.parts(model)))
