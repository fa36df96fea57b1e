"""What the scan asks of a kind of trait, and one trait's model as its family has fitted it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from gxeflow.analyses.scan.null_model import NullDesign, NullFit, kinship_term
from gxeflow.analyses.scan.refitted_lead import Refit
from gxeflow.analyses.scan.stratified import Stratified
from gxeflow.analyses.scan.trends import Slopes
from gxeflow.analyses.scan.verdicts import LOGISTIC_DEVIATION, USUAL_C, Effects
from gxeflow.arrays import Flags, Floats
from gxeflow.errors import ConvergenceError
from gxeflow.wording import Verdict

if TYPE_CHECKING:
    from gxeflow.analyses.scan.equations import TestedTrait
    from gxeflow.analyses.scan.results import ScanResults
    from gxeflow.analyses.scan.suspects import Suspects
    from gxeflow.analyses.scan.weights import TraitWeights


@dataclass(frozen=True)
class Family(ABC):
    """A kind of trait. A subclass's fields are its settings.

    Attributes:
        further: The columns that go with the trait's own, such as its `time`, in the samples of its model.
        declared_as: The type by which `trait_types` asks for it.
        own_keys: The keys of the config's `scan` that only this family reads, so that they repeat no other's scans.
        stratified: The class that fits a lead's effect in each stratum of the exposure.
        with_lead: The class of a trait's model with a lead in it.
    """

    further: Mapping[str, Floats] = field(default_factory=dict, compare=False, kw_only=True)
    declared_as: ClassVar[str | None] = None
    with_lead: ClassVar[type[Refit]] = Refit
    own_keys: ClassVar[tuple[str, ...]] = ()
    stratified: ClassVar[type[Stratified]] = Stratified

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """Take the settings from the config's `scan`."""
        return cls(**{name: options[name] for name in cls.own_keys})

    @staticmethod
    @abstractmethod
    def takes(trait: Floats) -> bool:
        """Say whether a trait with these values is of this kind."""

    @abstractmethod
    def fit_null(self, design: NullDesign, trait: Floats) -> NullFit:
        """Fit the model without the variant, or raise `ConvergenceError`."""

    @abstractmethod
    def describe(self, fit: NullFit) -> dict[str, Any]:
        """Name the `model`, and give anything else that the scan's metadata should say of it."""

    def classes(self, trait: Floats) -> dict[str, Flags]:
        """Divide the samples into any named classes, in each of which the scan then counts alleles."""
        return {}

    def on_other_scales(self, lead: Refit) -> list[Effects]:
        """Give a lead's effects on any scales on which its interaction might vanish."""
        return [lead.on_the_latent_scale()]

    def less_amplification(self, lead: Refit) -> list[Effects]:
        """Give a lead's effects less any amplification that the trait itself suggests."""
        return []

    def spread_of_c(self, lead: Refit, slopes: Slopes) -> Floats:
        """Say how large an interaction may be for each unit of a variant's effect on the exposure."""
        return np.full(len(lead.tested), USUAL_C * LOGISTIC_DEVIATION)

    def own_rivals(self, lead: Refit) -> dict[Verdict, list[Effects]]:
        """Give a lead's effects beyond any rivals that only this kind of trait has. The largest z of each counts."""
        return {}

    def scores(self, design: NullDesign, fit: NullFit, terms: Floats) -> tuple[Floats, float]:
        """Give each sample's score for each of some `terms`, and the information of the intercept."""
        return fit.residual[:, None] * terms, fit.weights.sum() or len(fit.residual)

    def curves(self, trait: Floats, groups: Iterable[Flags]) -> Iterator[list[dict[str, Any]]]:
        """Give any rows of `lead_survival.tsv` for each group of samples."""
        return ([] for _ in groups)

    def describe_lead(self, lead: Refit) -> dict[str, Any]:
        """Give any further cells of an interaction lead's row."""
        return {}

    def refine(self, results: "ScanResults", tested: "TestedTrait") -> None:
        """Improve, in place, the p-values for which a normal tail is too rough."""
        return

    def to_refit(self, results: "ScanResults", trait: "TraitWeights") -> Flags:
        """Choose the variants whose one Newton step could mislead."""
        return np.zeros(len(results), bool)

    def refit(self, results: "ScanResults", suspects: "Suspects") -> None:
        """Replace, in place, the results of the variants that were chosen."""
        return


@dataclass(frozen=True, eq=False)
class TraitModel:
    """One trait with one exposure. `members` picks its sample set from the samples that are scanned."""

    members: Flags
    family: Family
    design: NullDesign
    fit: NullFit
    read_trait: Callable[[], Floats]

    @classmethod
    def of(
        cls, members: Flags, family: Family, design: NullDesign, fit: NullFit, read_trait: Callable[[], Floats]
    ) -> "TraitModel":
        return cls(members, family, design.straightened(fit.n_dropped), fit, read_trait)

    def has_sandwich(self, options: Mapping[str, Any]) -> bool:
        return options["errors"] == "robust" and self.fit.allows_sandwich


def fit_null(family: Family, design: NullDesign, trait: Floats) -> NullFit:
    """Fit a trait's null model. One that has no solution says why in its `failure`, and stops only its own scan."""
    try:
        fit = replace(family.fit_null(design, trait), classes=family.classes(trait))
    except ConvergenceError as error:
        return NullFit(np.empty(0), failure=str(error))
    if not design.relatives:
        return fit
    scores = family.scores(design, fit, np.insert(design.terms, 0, 1, axis=1))
    return replace(fit, kinship_term=kinship_term(design.relatives, *scores))
