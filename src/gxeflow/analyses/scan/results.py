"""What a scan finds for each variant, and how that is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Floats, Integers

BY_TERM = ("beta", "se", "log_p", "cov_g_gxe", "model_se", "model_cov")
BY_STRATUM = ("n_in", "frequency_in")
OF_THE_MODEL = ("model_se_marginal", "model_se_g", "model_se", "model_cov")
# Float32 keeps their seven digits. They are stored over this power of `se_marginal`, so that any units fit its range.
NARROW = {
    "beta_g": 1,
    "se_g": 1,
    "cov_g_gxe": 2,
    "model_se_marginal": 1,
    "model_se_g": 1,
    "model_se": 1,
    "model_cov": 2,
}
NARROW |= dict.fromkeys(("frequency", *BY_STRATUM), 0)
STORED_TYPES = {"withheld": "u1", "refitted": "u1"} | dict.fromkeys(NARROW, "f4")


class Withheld(IntEnum):
    """Why a variant has no interaction estimate."""

    NO = 0
    CONSTANT = 1
    MISSING = 2
    RARE = 3
    SMALL_CELL = 4
    COLLINEAR = 5
    ONE_CLASS = 6
    NO_CARRIERS = 7
    UNCONVERGED = 8
    NO_MODEL = 9  # the variant's file has too few of the samples


@dataclass
class ScanResults:
    """Arrays by variant. Those in `BY_TERM` have a column for each term of the exposure.

    Those `OF_THE_MODEL` are what the errors would be without a sandwich, and NaN if the scan has none. Those
    `BY_STRATUM` count the called samples and the allele in each of the design's `counted_strata`.
    """

    withheld: Integers
    frequency: Floats
    beta: Floats
    se: Floats
    log_p: Floats
    beta_g: Floats
    se_g: Floats
    cov_g_gxe: Floats
    log_p_all: Floats
    log_p_joint: Floats
    beta_marginal: Floats
    se_marginal: Floats
    log_p_marginal: Floats
    refitted: Floats  # 1 or 0
    model_se_marginal: Floats
    model_se_g: Floats
    model_se: Floats
    model_cov: Floats
    n_in: Floats
    frequency_in: Floats

    @classmethod
    def joined(cls, runs: Sequence["ScanResults"]) -> "ScanResults":
        runs = [run for run in runs if len(run.withheld)] or runs[:1]  # an empty one has no strata
        return cls(*map(np.concatenate, zip(*(vars(run).values() for run in runs), strict=True)))

    @classmethod
    def unknown(cls, n_variants: int, n_terms: int, withheld: Withheld = Withheld.NO) -> "ScanResults":
        results = cls.of_table(np.full((n_variants, len(TABULATED) + len(BY_TERM) * (n_terms - 1)), np.nan), withheld)
        return replace(results, refitted=np.zeros(n_variants))

    def of_term(self, term: int) -> "ScanResults":
        own = {name: getattr(self, name)[:, term : term + 1] for name in BY_TERM}
        return replace(self, **own, log_p_all=self.log_p[:, term])

    def as_records(self) -> NDArray[np.void]:
        """As they are stored, without what is unknown, or a test of all terms where there is only one."""
        unit, kept = _unit(self.se_marginal), dict(vars(self))
        spare = ["log_p_all"] * (self.beta.shape[1] == 1) + [*BY_STRATUM] * (not self.n_in.size)
        for name in [*spare, *OF_THE_MODEL * bool(np.isnan(self.model_se_marginal).all())]:
            del kept[name]
        kept |= {name: (kept[name].T / unit**power).T for name, power in NARROW.items() if power and name in kept}
        kinds = [(name, STORED_TYPES.get(name, "f8"), values.shape[1:]) for name, values in kept.items()]
        return np.rec.fromarrays(list(kept.values()), dtype=np.dtype(kinds)).view(np.ndarray)

    @classmethod
    def of_stored(cls, stored: NDArray[Any]) -> "ScanResults":
        if stored.dtype.names is None:  # format version 1 has a table of the fields before `refitted`
            names = TABULATED[: TABULATED.index("refitted")]
            found = _columns(stored, names)
        else:
            found = {name: stored[name].astype(float) for name in stored.dtype.names}
            unit = _unit(found["se_marginal"])
            found |= {
                name: (found[name].T * unit ** NARROW[name]).T for name in found if stored.dtype[name].base == "f4"
            }
        found = {"log_p_all": found["log_p"][:, 0]} | found | {"withheld": found["withheld"].astype(np.int64)}
        return replace(cls.unknown(*found["beta"].shape), **found)

    @classmethod
    def of_table(cls, table: Floats, withheld: Withheld | None = None) -> "ScanResults":
        """From [variants, fields], which has none by stratum."""
        found: dict[str, Any] = _columns(table, TABULATED) | dict.fromkeys(BY_STRATUM, table[:, :0])
        reasons = found["withheld"] if withheld is None else np.full(len(table), withheld)
        found["withheld"] = reasons.astype(np.int64)
        return cls(**found)


TABULATED = [one.name for one in fields(ScanResults) if one.name not in BY_STRATUM]


def _columns(table: Floats, names: Sequence[str]) -> dict[str, Any]:
    n_terms = 1 + (table.shape[1] - len(names)) // len(set(names) & set(BY_TERM))
    parts = np.split(table, np.cumsum([n_terms if name in BY_TERM else 1 for name in names[:-1]]), axis=1)
    return {name: part if name in BY_TERM else part[:, 0] for name, part in zip(names, parts, strict=True)}


def _unit(errors: Floats) -> Floats:
    return np.where(np.isfinite(errors) & (errors > 0), errors, 1)
