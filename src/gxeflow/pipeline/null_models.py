"""The scans' null models, made from a study's data."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses.scan.family import Family, TraitModel, fit_null
from gxeflow.analyses.scan.null_model import NullDesign, NullFit, null_design
from gxeflow.arrays import Flags, Floats
from gxeflow.pipeline.study_data import StudyData
from gxeflow.pipeline.tasks import NullModel
from gxeflow.threads import in_threads, job_threads


class NullModels:
    """`conditions` has the variants of `scan.condition`, for every genotyped sample."""

    def __init__(self, data: StudyData, conditions: Mapping[str, Floats]) -> None:
        self.data, self._conditions = data, conditions

    def design(self, null: NullModel, present: Flags | None = None) -> NullDesign:
        members = self.data.members(null.predictors.samples)
        members = members if present is None else members & present
        variants = {name: values[members] for name, values in self._conditions.items()}
        context = replace(self.data.context(null.predictors, present), conditions=variants)
        return null_design(context, null.options.values)

    def fits(self, nulls: Iterable[NullModel]) -> Iterator[tuple[NullModel, NullDesign, NullFit]]:
        """Fit the models. The threads take a design each, or a trait each where there are fewer designs."""
        sharing, threads = _sharing_designs(nulls), job_threads()
        outer, inner = (threads, 1) if len(sharing) >= threads else (1, threads)

        def fit_all(own: list[NullModel]) -> list[tuple[NullModel, NullDesign, NullFit]]:
            design = self.design(own[0])
            fits = in_threads(lambda null: fit_null(self.family(null), design, self.trait(null)), own, inner)
            return [(null, design, fit) for null, fit in zip(own, fits, strict=True)]

        return chain.from_iterable(in_threads(fit_all, sharing, outer))

    def model(self, null: NullModel, design: NullDesign, fit: NullFit) -> TraitModel:
        return TraitModel.of(
            self.data.members(null.predictors.samples), self.family(null), design, fit, partial(self.trait, null)
        )

    def refitted(
        self,
        null: NullModel,
        design: NullDesign,
        present: Flags | None,
        prediction: NDArray[np.floating[Any]] | None,
        is_male: Flags | None = None,
    ) -> TraitModel:
        """Fit a model anew, for a file that has only the samples `present`, or with further covariates.

        Those are a `prediction`, and sex, with which a variant on X would be confounded where males count as 1.

        The exposure keeps its centre and its categories, so that the effects mean the same in every file.
        """
        members = self.data.members(null.predictors.samples)
        kept = slice(None) if present is None else design.by_row(present[members])
        family = self.family(null, kept)
        members, terms, trait = (
            members if present is None else members & present,
            design.terms[kept],
            self.trait(null)[kept],
        )
        is_enough = len(trait) > design.columns.shape[1] + 2 and np.ptp(terms, 0).all() and np.ptp(trait) > 0
        if not (is_enough and family.takes(trait)):
            return TraitModel.of(members, family, design, NullFit(np.empty(0), failure="too few samples"), trait.copy)
        if present is not None:
            fresh, renewed = (
                self.design(null, present),
                ("columns", "names", "n_curved", "n_squares", "plain", "relatives", "visits"),
            )
            design = replace(design, **{name: getattr(fresh, name) for name in renewed})
            design = replace(design, terms=terms, strata=design.strata[kept])
        design = design if prediction is None else design.predicting(prediction[members])
        design = design if is_male is None else design.with_sex(is_male[members])
        return TraitModel.of(members, family, design, fit_null(family, design, trait), trait.copy)

    def family(self, null: NullModel, kept: Flags | slice = slice(None)) -> Family:
        """Give the family the trait's further columns."""
        further = {key: self.data.traits(null.predictors, [one])[kept, 0] for key, one in null.further.items()}
        return replace(null.family, further=further)

    def trait(self, null: NullModel) -> Floats:
        return self.data.traits(null.predictors, [null.trait])[:, 0]


def _sharing_designs(nulls: Iterable[NullModel]) -> list[list[NullModel]]:
    sharing: dict[str, list[NullModel]] = {}
    for null in nulls:
        sharing.setdefault(null.design_key, []).append(null)
    return list(sharing.values())
