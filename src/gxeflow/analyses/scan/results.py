"""What a scan finds for each variant, and how that is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.arrays import Floats, Integers

BY_TERM = ("beta", "se", "log_p", "cov_g_gxe")
CODES = ("withheld", "refitted")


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
    NO_MODEL = 9


@dataclass
class ScanResults:
    """Arrays by variant. Those in `BY_TERM` have a column for each term of the exposure."""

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

    @classmethod
    def joined(cls, runs: Sequence["ScanResults"]) -> "ScanResults":
        return cls(*map(np.concatenate, zip(*(vars(run).values() for run in runs), strict=True)))

    @classmethod
    def withholding(cls, n_variants: int, n_terms: int) -> "ScanResults":
        """For variants whose file has too few of the samples for any test."""
        table = np.full((n_variants, len(fields(cls)) + len(BY_TERM) * (n_terms - 1)), np.nan)
        table[:, 0], table[:, -1] = Withheld.NO_MODEL, 0
        return cls.of_table(table)

    def of_term(self, term: int) -> "ScanResults":
        own = {name: getattr(self, name)[:, term : term + 1] for name in BY_TERM}
        return replace(self, **own, log_p_all=self.log_p[:, term])

    def as_records(self) -> NDArray[np.void]:
        """As they are stored: the codes in a byte, and no test of all terms where there is only one."""
        kept = {name: values for name, values in vars(self).items() if name != "log_p_all" or self.beta.shape[1] > 1}
        kinds = [(name, "u1" if name in CODES else "f8", values.shape[1:]) for name, values in kept.items()]
        return np.rec.fromarrays(list(kept.values()), dtype=np.dtype(kinds)).view(np.ndarray)

    @classmethod
    def of_stored(cls, stored: NDArray[Any]) -> "ScanResults":
        if stored.dtype.names is None:  # format version 1 has a table, without `refitted`
            return cls.of_table(np.pad(stored, ((0, 0), (0, 1))))
        found = {name: stored[name].astype(np.int64 if name == "withheld" else float) for name in stored.dtype.names}
        return cls(**{"log_p_all": found["log_p"][:, 0]} | found)

    @classmethod
    def of_table(cls, table: Floats) -> "ScanResults":
        """From [variants, fields]."""
        names = [one.name for one in fields(cls)]
        n_terms = 1 + (table.shape[1] - len(names)) // len(BY_TERM)
        parts = np.split(table, np.cumsum([n_terms if name in BY_TERM else 1 for name in names[:-1]]), axis=1)
        values: list[Any] = [part if name in BY_TERM else part[:, 0] for name, part in zip(names, parts, strict=True)]
        return cls(values[0].astype(np.int64), *values[1:])
