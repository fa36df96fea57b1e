"""The samples with a call, and their allele frequency, in each category of the exposure and class of the trait."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gxeflow.analyses.scan.column import Column, VariantTest

if TYPE_CHECKING:
    from torch import Tensor

    from gxeflow.analyses.scan.run import Run
    from gxeflow.analyses.scan.weights import Place, TraitWeights, WeightMatrix

COLUMNS = (
    Column("n_in_{}", "n_in", by="stratum", narrow=0),
    Column("frequency_in_{}", "frequency_in", by="stratum", narrow=0),
)


class ClassWeights(NamedTuple):
    """The indicators of one class's samples in each stratum of the exposure, and their sums."""

    place: "Place"
    sizes: "Tensor"


def add_weights(trait: "TraitWeights", matrix: "WeightMatrix") -> dict[str, ClassWeights]:
    """The first class needs none, as it has the samples that the others leave."""

    def added(members: np.ndarray) -> ClassWeights:
        indicators = trait.residual.new_tensor(trait.model.design.strata * members[:, None])
        return ClassWeights(
            matrix.add(trait.rows, indicators.shape[1], lambda: indicators, counts=True), indicators.sum(0)
        )

    return {name: added(members) for name, members in list(trait.model.fit.classes.items())[1:]}


def estimate(run: "Run", weights: Sequence[dict[str, ClassWeights]]) -> list[dict[str, Any]]:
    import torch

    model = run.traits[0].model
    if not (counted := model.design.counted_strata(model.fit.classes)):
        return [{} for _ in weights]
    # Each is [called samples or copies of the allele, traits, variants, strata of the exposure].
    by_class: dict[str | None, Tensor] = {}
    for name in weights[0]:
        own = [one[name] for one in weights]
        by_class[name] = torch.stack(run.counted([one.place for one in own], [one.sizes for one in own]))
    everyone = torch.stack([run.called, run.copies])
    by_class |= {next(iter(model.fit.classes), None): everyone - sum(by_class.values()), None: everyone}
    columns = [
        by_class[one.in_class].sum(3) / model.design.n_stratifications
        if one.column is None
        else by_class[one.in_class][..., one.column]
        for one in counted
    ]
    sizes, totals = torch.stack(columns, dim=3).cpu().numpy()
    shares = np.divide(totals, 2 * sizes, out=np.full_like(totals, np.nan), where=(sizes > 0) & run.are_counts)
    return run.by_trait(n_in=sizes, frequency_in=shares.round(12).clip(0, 1))


TEST = VariantTest(COLUMNS, lambda n_terms, n_null_columns: 1, add_weights, estimate)
