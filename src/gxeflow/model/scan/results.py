"""What a scan finds for each variant."""

from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any

import numpy as np

from gxeflow.model.arrays import Floats, Integers

BY_TERM = ("beta", "se", "log_p", "cov_g_gxe")


class Withheld(IntEnum):
    """Why a variant has no interaction estimate. Later reasons give way to earlier ones."""

    NO = 0
    CONSTANT = 1
    MISSING = 2
    RARE = 3
    SMALL_CELL = 4
    COLLINEAR = 5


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

    def as_table(self) -> Floats:
        """[variants, fields]"""
        return np.column_stack(list(vars(self).values()))

    @classmethod
    def of_table(cls, table: Floats) -> "ScanResults":
        names = [field.name for field in fields(cls)]
        n_terms = 1 + (table.shape[1] - len(names)) // len(BY_TERM)
        parts = np.split(table, np.cumsum([n_terms if name in BY_TERM else 1 for name in names[:-1]]), axis=1)
        values: list[Any] = [part if name in BY_TERM else part[:, 0] for name, part in zip(names, parts, strict=True)]
        return cls(values[0].astype(np.int64), *values[1:])
