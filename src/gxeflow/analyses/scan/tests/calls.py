"""The number of samples that have a call. The tests use the others too, at the mean."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gxeflow.analyses.scan.column import Column, VariantTest

if TYPE_CHECKING:
    from gxeflow.analyses.scan.run import Run

COLUMNS = (Column("n_called", narrow=0, pooling="sum"),)


def estimate(run: "Run", weights: Sequence[None]) -> list[dict[str, Any]]:
    return run.by_trait(n_called=(run.called.sum(2) / run.traits[0].model.design.n_stratifications).round())


TEST = VariantTest(COLUMNS, estimate=estimate)
