"""The variants whose one Newton step could mislead, gathered from several runs until there are enough to refit.

A fit takes hundreds of small steps, and each takes nearly as long for one variant as for a hundred.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gxeflow.analyses.scan.estimates import VariantEquations
from gxeflow.analyses.scan.results import ScanResults
from gxeflow.analyses.scan.weights import TraitWeights
from gxeflow.arrays import Integers, spans
from gxeflow.linalg.newton import Designs

MOST_AT_ONCE = 256
ENTRIES_AT_ONCE = {"cpu": 1 << 24, "cuda": 1 << 29}


class Suspects(NamedTuple):
    """Some variants to refit for a trait. `counts` is [variants, samples], with missing calls filled."""

    weights: TraitWeights
    equations: VariantEquations
    counts: Tensor
    scratch_bytes: int

    def in_runs(self, places: Integers, basis: Tensor, n_terms: int) -> tuple[list[Integers], Tensor | None]:
        """Cut the variants into runs that are fitted together, with any products of the `basis` that those share."""
        entries = min(ENTRIES_AT_ONCE[basis.device.type], self.scratch_bytes // 4)
        step = max(1, entries // (basis.shape[1] * (6 + 4 * n_terms)))  # a fit's arrays by sample
        runs = np.array_split(places, -(-len(places) // step)) if len(places) else []
        return runs, Designs.pairs_of(basis, min(step, len(places)), self.scratch_bytes * (1 + basis.is_cuda))


def adjusted_products(g: Tensor, terms: Tensor, basis: Tensor, weights: Tensor) -> Tensor:
    """Give g's products with the terms less their fit on a `basis`, which is orthonormal under the `weights`.

    That changes none of their coefficients, and keeps the equations well conditioned. Samples are the last axis.
    """
    z = (g - g.mean(1, keepdim=True))[:, None] * terms
    return z.sub_(((z * weights) @ basis.T) @ basis)


class _Waiting(NamedTuple):
    results: ScanResults
    places: Integers
    equations: VariantEquations
    counts: Tensor


class Backlog:
    """One trait's suspects, of which no more than `most_bytes` are left waiting."""

    def __init__(self, trait: TraitWeights, most_bytes: int) -> None:
        self._trait, self._waiting = trait, list[_Waiting]()
        self._room = min(MOST_AT_ONCE, most_bytes // trait.residual.nbytes)

    def __len__(self) -> int:
        return sum(len(one.places) for one in self._waiting)

    def add(
        self, results: ScanResults, equations: VariantEquations, read: Callable[[Tensor], Tensor], scratch_bytes: int
    ) -> None:
        """Take a run's suspects. Their `results` are put right in place, now or later."""
        trait = self._trait
        places = np.flatnonzero(trait.model.family.to_refit(results, trait))
        for some in spans(len(places), max(1, min(MOST_AT_ONCE, scratch_bytes // 2 // trait.residual.nbytes))):
            chosen = torch.from_numpy(places[some]).to(trait.rows.device)
            self._waiting.append(_Waiting(results, places[some], equations.part(chosen), read(chosen)))
            if len(self) >= self._room:
                self.clear(scratch_bytes)

    def clear(self, scratch_bytes: int) -> None:
        """Refit those that wait."""
        (results, places, equations, counts), self._waiting = zip(*self._waiting, strict=True), []
        found = ScanResults.joined([own.part(some) for own, some in zip(results, places, strict=True)])
        suspects = Suspects(self._trait, VariantEquations.joined(equations), torch.cat(counts), scratch_bytes)
        self._trait.model.family.refit(found, suspects)
        for name, values in vars(found).items():
            parts = np.split(values, np.cumsum(list(map(len, places)))[:-1])
            for own, some, part in zip(results, places, parts, strict=True):
                getattr(own, name)[some] = part
