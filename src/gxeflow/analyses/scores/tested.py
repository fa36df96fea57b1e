"""One trait and exposure with each score: the interaction, the score's effect in each stratum, and a verdict."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gxeflow.analyses.rows import Z_95, p_value_cells
from gxeflow.analyses.scan.cells import risk_of
from gxeflow.analyses.scan.family import TraitModel
from gxeflow.analyses.scan.refitted_lead import LeadChecks
from gxeflow.analyses.scan.stratified import strata_of
from gxeflow.analyses.scan.trends import Slopes
from gxeflow.analyses.scores import TestedScore
from gxeflow.analyses.scores.fit import Regressions
from gxeflow.analyses.scores.training import TRAINED_HERE
from gxeflow.analyses.statistics import is_binary, log_chi2_tails
from gxeflow.analyses.units import units_of
from gxeflow.arrays import Flags, Floats, spans
from gxeflow.cohort.variables import with_intercept

QUANTILES = 5
ENTRIES_AT_ONCE = {"cpu": 1 << 20, "cuda": 1 << 27}
# Shares of a trait's variance: from which a score's training is looked into, and beyond which it is plain.
STRONG, TOO_STRONG = 0.1, 0.8
UNKNOWN_SLOPES = Slopes(*np.array([[0], [np.inf], [0], [np.inf]]))


def stacked_on(device: torch.device, scores: Sequence[Floats]) -> Tensor:
    return torch.from_numpy(np.array(scores)).to(device)


def of_samples(scores: Tensor, members: Flags) -> Tensor:
    return scores[:, torch.from_numpy(members)]


class _Fit(NamedTuple):
    """A standardised score, its [effects or errors, …] in the whole model and by stratum, and its R² with the trait."""

    values: Tensor
    whole: Floats
    by_stratum: Floats
    explained: float


class ScoreTester:
    """Tests scores for one trait's model. Those with a p-value under `checked_below` get a verdict."""

    def __init__(self, model: TraitModel, device: torch.device, checked_below: float) -> None:
        self._direction = torch.from_numpy(model.fit.residual / np.linalg.norm(model.fit.residual)).to(device)
        design, (self._names, self._strata) = model.design, strata_of(model.design)
        columns, terms, strata = (
            torch.from_numpy(one.T).to(device) for one in (design.columns, design.terms, self._strata)
        )
        self._model, self._regressions, self._limit = model, Regressions(model, columns), math.log(checked_below)
        deviations, self._covariates = terms.std(1, correction=0), columns[list(design.plain[1:])]
        self._terms, self._deviations, self._units = (
            terms / deviations[:, None],
            deviations.cpu().numpy(),
            units_of(model),
        )
        self._indicators = (strata == torch.arange(len(self._names), device=device)[:, None]).to(terms)
        sizes, affected = self._indicators.sum(1).long().cpu().numpy(), model.fit.affected
        means = (self._indicators @ terms[0]).cpu().numpy() / sizes.clip(1) + design.centres[0]
        self._of_strata: dict[str, Any] = {"stratum": self._names, "n": sizes.tolist()}
        self._of_strata |= {} if design.stratum_names else {"exposure_mean": means.tolist()}
        self._of_strata |= (
            {}
            if affected is None
            else {"n_cases": np.bincount(self._strata, affected, len(sizes)).astype(int).tolist()}
        )

    def __call__(
        self, values: Tensor, is_trained_here: Sequence[Callable[[], bool]]
    ) -> list[Callable[[], TestedScore]]:
        """Fit some scores [scores, the model's samples]. What is returned does the rest of each, on the processor."""
        width = 2 + len(self._covariates) + 2 * len(self._indicators) + len(self._terms)
        runs = spans(len(values), max(1, ENTRIES_AT_ONCE[values.device.type] // (width * self._terms.shape[1])))
        fits = (fit for run in runs for fit in self._fitted(values[run]))
        return [partial(self._finished, *pair) for pair in zip(fits, is_trained_here, strict=True)]

    def _fitted(self, values: Tensor) -> Iterator[_Fit | None]:
        """Yield each score's fit, or None for one that does not vary."""
        lowest, highest = values.amin(1, keepdim=True), values.amax(1, keepdim=True)
        varies, visits = (highest > lowest)[:, 0], self._model.design.visits
        standard = values - values.mean(1, keepdim=True)
        standard *= standard.square().mean(1, keepdim=True).rsqrt().where(varies[:, None], 0)
        s = (standard[:, torch.from_numpy(visits.samples)] if visits else standard)[:, None]
        n_adjusted, n_strata = 1 + len(self._covariates), len(self._indicators)
        last = n_adjusted + n_strata
        shared = self._covariates, self._indicators, self._indicators, torch.ones_like(s[0]), self._terms
        columns = torch.cat([s, *(own.expand(len(s), -1, -1) for own in shared)], 1)
        columns[:, :n_adjusted] *= s
        columns[:, last:] *= s
        # The square of two values is a line in them, and would take the score's own effect.
        columns[:, 0].masked_fill_(((values == lowest) | (values == highest)).all(1, keepdim=True), 0)
        models = (slice(n_adjusted), slice(last + n_strata, None)), (slice(last), slice(last, last + n_strata))
        whole, by_stratum = self._regressions.effects(columns, models)
        explained = ((s[:, 0] @ self._direction).square() / s[:, 0].square().sum(1)).tolist()
        fits = map(_Fit, standard, whole / np.r_[1, self._deviations], by_stratum, explained)
        return (fit if is_usable else None for fit, is_usable in zip(fits, varies.tolist(), strict=True))

    def _finished(self, fit: _Fit | None, is_trained_here: Callable[[], bool]) -> TestedScore:
        if fit is None:
            return TestedScore(refusal="it is the same in every sample")
        (s, (beta, se), by_stratum, explained), model = fit, self._model
        if np.isnan(beta[1:]).all():
            return TestedScore(
                refusal="its interaction cannot be estimated: it follows from the covariates, or the cases are too few"
            )
        log_p = log_chi2_tails((beta / se) ** 2, 1)[1:]
        if explained > TOO_STRONG:
            return TestedScore(
                refusal=f"it explains {explained:.0%} of the trait, so it seems made from the trait itself"
            )
        if (explained > STRONG or (log_p < self._limit).any()) and is_trained_here():
            return TestedScore(refusal=TRAINED_HERE)
        about, rows = {"n_samples": len(s), "beta_score": beta[0], "se_score": se[0]}, []
        for term, contrast in enumerate(model.design.contrasts):
            row = about | {"contrast": contrast, "beta": beta[1 + term], "standard_error": se[1 + term]}
            rows.append(
                row
                | p_value_cells(log_p[term])
                | (self._verdict(s.cpu().numpy(), term, log_p[term]) if log_p[term] < self._limit else {})
            )
        return TestedScore(
            {"scores": rows, "score_effects": list(self._effects(*by_stratum)), "score_cells": self._cells(s)},
            units=self._units,
        )

    def _verdict(self, s: Floats, term: int, log_p: float) -> dict[str, Any]:
        design = self._model.design
        products = design.by_row(s)[:, None] * np.column_stack([design.by_row(s), design.columns[:, design.plain[1:]]])
        columns = with_intercept(design.columns[:, 1:], products[:, int(is_binary(s)) :])[0]
        names = [*design.names, *["the score"] * (columns.shape[1] - len(design.names))]
        model = replace(self._model, design=replace(design, columns=columns, names=names, n_curved=0))
        checks = LeadChecks(model, model.read_trait(), None)
        return checks.cells(s, None, [term], log_p, UNKNOWN_SLOPES, on_x=False, is_lax=True, is_variant=False)

    def _effects(self, beta: Floats, se: Floats) -> Iterator[dict[str, Any]]:
        columns = self._of_strata | {
            "beta": beta,
            "standard_error": se,
            "ci_low": beta - Z_95 * se,
            "ci_high": beta + Z_95 * se,
        }
        for number, log_p in enumerate(log_chi2_tails((beta / se) ** 2, 1).tolist()):
            yield {name: column[number] for name, column in columns.items()} | p_value_cells(log_p)

    def _cells(self, s: Tensor) -> list[dict[str, Any]]:
        """Give the risk in each fifth of the score and each stratum, as it was observed."""
        if (affected := self._model.fit.affected) is None:
            return []
        values = s.cpu().numpy()
        fifths = np.searchsorted(np.quantile(values, np.arange(1, QUANTILES) / QUANTILES), values)
        cells = fifths * len(self._names) + self._strata
        sizes, cases = (
            np.bincount(own, minlength=QUANTILES * len(self._names)).tolist() for own in (cells, cells[affected])
        )
        places = ({"quintile": fifth, "stratum": name} for fifth in range(1, QUANTILES + 1) for name in self._names)
        return [place | risk_of(*counts) for place, *counts in zip(places, sizes, cases, strict=True)]
