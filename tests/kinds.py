"""Cohorts with times to an event, ordered categories, counts and visits."""

import numpy as np
import pandas as pd

TYPES = {
    "event": {"type": "survival", "time": "end", "entry": "entry"},
    "pain": {"type": "ordinal"},
    "count": {"type": "count", "offset": "log_years"},
}
UNADJUSTED = {"kinship": "none", "components": 0}


def types_of(*traits):
    return {trait: TYPES[trait] for trait in traits if trait in TYPES}


def people(rng, n):
    groups = rng.choice(["a", "b", "c"], n)
    return pd.DataFrame(
        {"e": rng.normal(size=n), "c": rng.normal(size=n), "sex": rng.choice(["f", "m"], n), "group": groups}
    )


def with_traits(rng, table, effect, *, events=0.25, ties=True):
    """Add each kind of trait, with `effect` in its linear predictor. Events are tied, and entries late."""
    n, predictor = len(table), np.asarray(effect + 0.4 * table.e + 0.3 * table.c)
    entry, waits = rng.uniform(0, 3, n), rng.exponential(np.exp(-predictor))
    waits *= 10 / np.quantile(waits, events)
    follow_up = rng.uniform(7, 13, n)
    end, years = entry + np.minimum(waits, follow_up), rng.uniform(0.5, 2, n)
    if ties:
        entry, end = np.floor(entry * 4) / 4, np.ceil(end * 4) / 4
    return table.assign(
        entry=entry,
        end=end,
        event=(waits < follow_up) * 1,
        pain=np.digitize(predictor - predictor.mean() + rng.normal(size=n), [-1, 0, 0.5, 1.5]),
        log_years=np.log(years),
        count=rng.poisson(years * np.exp(predictor - predictor.mean()) * rng.gamma(2, 0.5, n)),
    )


def visits(rng, table, effect=0.0, slope=0.0, most=5):
    """A row for each visit, indexed by the sample's number. `slope` is each sample's further change in ten years."""
    n = len(table)
    sample = np.repeat(np.arange(n), rng.integers(1, most + 1, n))
    number = np.arange(len(sample)) - np.searchsorted(sample, sample)
    age = (rng.uniform(40, 60, n)[sample] + 4 * number + rng.uniform(0, 2, len(sample))).round(2)
    levels, slopes = rng.normal(size=n) + effect + 0.3 * table.c.to_numpy(), 0.3 + 0.4 * rng.normal(size=n) + slope
    found = table.iloc[sample].assign(age=age, smokes=rng.integers(0, 2, len(sample)))
    return found.assign(sbp=levels[sample] + slopes[sample] * (age - 55) / 10 + 0.6 * rng.normal(size=len(sample)))
