"""What an analysis by block regressions consists of. The stages know analyses only through these types."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gxeflow.model.arrays import Flags, Floats, Integers
from gxeflow.model.covariates import Covariates


@dataclass(frozen=True)
class Context:
    """The exposure and the covariates of one sample set.

    An exposure with more than two categories has `exposure_levels`, and its values are indices into them.
    One written as two words has `binary_labels`, for 0 and 1.
    """

    exposure_name: str
    exposure: Floats
    covariates: Covariates
    exposure_levels: tuple[str, ...] = ()
    binary_labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class ModelShape:
    """What is known of a model before any of it is computed: its size, and what its A depends on."""

    name: str
    columns_per_variant: int = 1
    fixed_columns: int = 0
    uses_exposure: bool = False
    uses_covariates: bool = False
    sorts_values: bool = False
    targets_per_trait: int = 1
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Recipe:
    """How to make X from a block. `design` names a builder in `designs.py`, which says what the rest means.

    The rows of X are the sample set in `order`; `exposure` and `fixed` are already in that order.
    """

    design: str
    order: Integers
    exposure: Floats = field(default_factory=lambda: np.empty(0))
    fixed: Floats = field(default_factory=lambda: np.empty((0, 0)))
    fixed_names: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Targets:
    """Prepared traits [samples, targets] in the sample set's order, and figures by trait from preparing them.

    If a trait has several targets, they stand side by side.
    """

    values: Floats
    figures: Mapping[str, Floats] = field(default_factory=dict)


@dataclass(frozen=True)
class BlockFit:
    """One model fitted in one block.

    `coefficients` holds [variants, traits] for G and GxE and [columns, traits] for the fixed columns, and
    `kept` says which of them count toward `rank`. Neither `columns` nor `rank` counts an intercept, or the
    `absorbed` columns that were removed from the traits beforehand.

    `sums` holds arrays [traits, …] that add up over blocks. A fit with a `refusal` has none.
    """

    n_samples: int
    columns: int
    rank: int
    intercept: bool
    r2: Floats
    iterations: Integers
    residual: Floats
    coefficients: Mapping[str, Floats]
    kept: Mapping[str, Flags]
    absorbed: int = 0
    left_out: int = 0
    sums: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    refusal: str | None = None

    def of_traits(self, chosen: slice) -> "BlockFit":
        return replace(
            self,
            r2=self.r2[chosen],
            iterations=self.iterations[chosen],
            residual=self.residual[chosen],
            coefficients={name: values[:, chosen] for name, values in self.coefficients.items()},
            sums={name: values[chosen] for name, values in self.sums.items()},
        )


@dataclass(frozen=True)
class Estimate:
    """The share of a trait's variance that one component explains.

    `null_rejected` is the share of simulated traits without that component in which the test found it.
    """

    component: str
    scale: str
    estimate: float
    se: float = np.nan
    log_p: float = np.nan
    null_rejected: float = np.nan
    warnings: tuple[str, ...] = ()


@dataclass
class Totals:
    """The fits of some blocks, by model. Their `sums` can be large, so those are added up as they come."""

    fits: dict[str, list[BlockFit]] = field(default_factory=dict)
    sums: dict[str, Floats] = field(default_factory=dict)

    def add(self, model: str, fit: BlockFit) -> None:
        self.fits.setdefault(model, []).append(replace(fit, sums={}))
        for name, values in fit.sums.items():
            self.sums[name] = np.add(self.sums.get(name, 0), values, dtype=np.float64)


class Analysis(Protocol):
    """A module with these functions. `options` is the analysis's section of the config."""

    def shapes(self, context: Context, options: Mapping[str, Any]) -> list[ModelShape]: ...

    def recipe(self, model: str, context: Context, options: Mapping[str, Any]) -> Recipe: ...

    def targets(self, traits: Floats, context: Context, options: Mapping[str, Any]) -> Targets: ...

    def estimates(self, totals: Totals, figures: Mapping[str, Floats]) -> list[list[Estimate]]:
        """For each trait, what the fits add up to: nothing, or at least G and GxE on each scale."""
