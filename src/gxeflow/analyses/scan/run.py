"""A run of variants with their sums, from which each test takes what it needs."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gxeflow.analyses.scan.estimates import Fitted
from gxeflow.analyses.scan.suspects import Backlog
from gxeflow.analyses.scan.weights import QUADRATIC, Kind, Place, TraitWeights
from gxeflow.linalg.coarse import Coarse
from gxeflow.linalg.columns import Columns, read_filled
from gxeflow.linalg.some_sums import add_some_samples, sum_some_columns
from gxeflow.linalg.sums import Sums
from gxeflow.linalg.workspace import to_host


class Moments(NamedTuple):
    """The mean of g less its shift, its variance, and the share of that which X leaves, under each trait's weights."""

    mean: Tensor
    variance: Tensor
    unexplained: Tensor


class Run:
    """A run of variants with their sums, for some traits of one form.

    The traits take each step together, since on a card the time goes into starting it. So tensors are [traits,
    variants, …]. The sums are of g less `shift`, a whole number near its mean, which keeps them from cancelling.

    Attributes:
        called, copies: The samples with a call, and their copies of the allele, in each stratum of the exposure.
        fill: What a missing call counts as, less the shift: the mean of the trait's samples.
        is_exact: Whether [traits, variants] have had their coarse sums taken again.
        lead_p: The largest p-value of a lead.
        backlogs: Each trait's variants that wait for a refit.
        withheld, frequency: What the screening of the variants found, as [traits × variants].
        fitted, moments: What the first test, that of the interaction, found. `fitted` is [traits × variants, …].
    """

    withheld: Tensor
    frequency: Tensor
    fitted: Fitted
    moments: Moments

    def __init__(
        self,
        traits: Sequence[TraitWeights],
        genotypes: Columns,
        sums: Mapping[Kind, Sums],
        shift: Tensor,
        *,
        are_counts: bool,
        scratch_bytes: int,
        lead_p: float,
        backlogs: Sequence[Backlog],
        doses: Tensor | None = None,
    ) -> None:
        self.doses, self.lead_p, self._exact = doses, lead_p, dict[tuple[int, Place], list[tuple[Tensor, Tensor]]]()
        self.is_exact = torch.zeros((len(traits), len(shift)), dtype=torch.bool, device=shift.device)
        self.traits, self.genotypes, self._sums, self.shift = traits, genotypes, sums, shift
        self.are_counts, self.scratch_bytes, self.backlogs = are_counts, scratch_bytes, backlogs
        self._strata = [one.projection.strata for one in traits]
        self.called, self.copies = self.counted(self._strata, [one.projection.stratum_sizes for one in traits])

    @cached_property
    def fill(self) -> Tensor:
        return self._stacked(self._strata).observed.sum(2) / self.called.sum(2).clamp_min(1)

    def at(self, places: Sequence[Place]) -> Tensor:
        """Give the sums [traits, variants, weights] at one place for each trait, with missing calls filled."""
        traits = {place: trait for trait, place in enumerate(places)}
        if len(traits) == len(places):
            return self._filled(places, self.fill)
        distinct = list(traits)  # traits of one sample set share places
        return self._filled(distinct, self.fill[list(traits.values())])[list(map(distinct.index, places))]

    def _filled(self, places: Sequence[Place], fill: Tensor) -> Tensor:
        found, fill = self._stacked(places), fill.square() if places[0].kind is QUADRATIC else fill
        sums = found.observed.addcmul_(fill[..., None], found.gaps)
        if not (roundings := [place.rounding for place in places if place.rounding]):
            return sums
        sums = Coarse.without_nudges(sums)
        apart, weights = (torch.stack([getattr(one, name) for one in roundings]) for name in ("apart", "of_apart"))
        add_some_samples(sums, self.genotypes, apart, weights, self.shift, fill, self.scratch_bytes)
        return sums.mul_(self.each([one.steps for one in roundings]))

    def make_exact(self, chosen: Tensor) -> None:
        """Take the coarse sums of some [traits, variants] again, in float64."""
        chosen, self.is_exact = chosen & ~self.is_exact, self.is_exact | chosen
        pairs, counts = chosen.nonzero().T, chosen.sum(1).tolist()
        by_pair = (
            pairs.split(counts, 1),
            self.shift[pairs[1]].split(counts),
            self.fill[pairs[0], pairs[1]].split(counts),
        )
        for trait, (own, shift, fill) in enumerate(zip(*by_pair, strict=True)):
            if counts[trait]:
                rows, every = self.traits[trait].rows, self.traits[trait].products
                weights = [products.cross_weights() for products in every]
                found = sum_some_columns(self.genotypes, own[1], shift, fill, rows, weights, self.scratch_bytes)
                for products, sums in zip(every, found, strict=True):
                    self._exact.setdefault((trait, products.cross), []).append((own, sums))

    def correct(self, places: Sequence[Place], sums: Tensor) -> None:
        """Put any sums that have been made exact into those that `at` gave."""
        if found := [own for key in enumerate(places) for own in self._exact.pop(key, ())]:
            pairs, exact = zip(*found, strict=True)
            sums[tuple(torch.cat(pairs, 1))] = torch.cat(exact)

    def counted(self, places: Sequence[Place], sizes: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Count the called samples, and the copies of the allele, in groups whose indicators stand at the places."""
        found = self._stacked(places)
        called = self.each(sizes) - found.gaps
        return called, found.observed + self.shift[:, None] * called

    def _stacked(self, places: Sequence[Place]) -> Sums:
        own = self._sums[places[0].kind]
        return Sums(*(torch.stack([part[:, place.span] for place in places]) for part in (own.observed, own.gaps)))

    def each(self, values: Sequence[Any]) -> Tensor:
        """Stack a number or a tensor for each trait as [traits, 1, …]."""
        is_tensor = isinstance(values[0], Tensor)
        return (torch.stack(list(values)) if is_tensor else self.traits[0].residual.new_tensor(values))[:, None]

    def in_a_row(self, values: Sequence[float]) -> Tensor:
        """Repeat a number for each trait as [traits × variants]."""
        return self.each(values).expand(-1, len(self.shift)).flatten()

    def values(self, trait: int, chosen: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        """Read [chosen variants, the trait's samples], less their shifts, with missing calls filled."""
        rows = self.traits[trait].rows
        some = None if len(rows) == self.genotypes.n_samples else rows
        values = read_filled(self.genotypes, chosen, self.shift[chosen], self.fill[trait, chosen], some, dtype)
        values = values.to(rows.device)
        return values.mul_(self.doses[rows]) if self.doses is not None else values

    def by_trait(self, **arrays: Any) -> list[dict[str, Any]]:
        """Turn tensors or arrays [traits, variants, …] into what a test's `estimate` returns."""
        found = {name: to_host(one).numpy() if isinstance(one, Tensor) else one for name, one in arrays.items()}
        return [{name: values[trait] for name, values in found.items()} for trait in range(len(self.traits))]
