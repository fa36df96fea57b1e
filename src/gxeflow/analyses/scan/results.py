"""What a scan finds for a run of variants, and how that is stored."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gxeflow.analyses.scan.column import Column, Withheld
from gxeflow.analyses.scan.tests import COLUMNS
from gxeflow.arrays import Floats, Integers
from gxeflow.files.formatting import DIGITS

_BY_TERM = {column.array for column in COLUMNS.values() if column.by == "term"}
_NARROW = {column.array: column.narrow for column in COLUMNS.values() if column.narrow is not None}
_STORED_TYPES = {column.array: "u1" for column in COLUMNS.values() if column.kind in ("flag", "reason")}
_STORED_TYPES |= dict.fromkeys(_NARROW, "f4") | {column.digits: "u1" for column in COLUMNS.values() if column.digits}


class ScanResults(SimpleNamespace):
    """Arrays by variant, each under the name that its `Column` gives it. One that is absent counts as unknown.

    `withheld` is always there. A single number stands for every variant.
    """

    @classmethod
    def untested(cls, n_variants: int, reason: Withheld) -> "ScanResults":
        return cls(withheld=np.full(n_variants, reason, np.int64), refitted=np.zeros(n_variants))

    @classmethod
    def joined(cls, runs: Sequence["ScanResults"]) -> "ScanResults":
        runs = [run for run in runs if len(run)] or runs[:1]  # an empty one was never tested, and lacks arrays
        if len(runs) == 1:
            return runs[0]
        return cls(**{name: np.concatenate([getattr(run, name) for run in runs]) for name in vars(runs[0])})

    def __len__(self) -> int:
        return len(self.withheld)

    def with_arrays(self, **arrays: Any) -> "ScanResults":
        return ScanResults(**vars(self) | arrays)

    def part(self, variants: slice | Integers) -> "ScanResults":
        return ScanResults(**{name: values[variants] for name, values in vars(self).items()})

    def get(self, array: str) -> Floats:
        return getattr(self, array) if array in vars(self) else np.full(len(self), np.nan)

    def values(self, column: Column, term: int = 0) -> Floats:
        """Give one column's value for each variant, for one term of the exposure."""
        found = self.get(column.array)
        return found if np.ndim(found) < 2 else found[:, term if column.by in (None, "term") else column.stratum]

    def of_exposure(self, term: int) -> "ScanResults":
        """Keep the term of one among several exposures. The test of all terms becomes that of all exposures."""
        own = {name: getattr(self, name)[:, term : term + 1] for name in _BY_TERM & vars(self).keys()}
        alone = self.values(COLUMNS["p_value"], term)
        return self.with_arrays(**own, log_p_all=alone, log_p_exposures=self.get("log_p_all"))

    def as_records(self) -> NDArray[np.void]:
        """Pack the arrays for storing. The test of all terms is left out where there is only one.

        Where only some variants are exact, all numbers are in float32. Further records, which have 0 `digits`, then
        hold what that takes from the exact ones.
        """
        kept, is_rough = self._scaled(-1), hasattr(self, "digits")
        if "log_p" in kept and self.log_p.shape[1] == 1:
            del kept["log_p_all"]
        usual, exact = "f4" if is_rough else "f8", np.flatnonzero(self.get("digits") == DIGITS)
        kinds = [(name, _STORED_TYPES.get(name, usual), values.shape[1:]) for name, values in kept.items()]
        records = np.zeros(len(self) + len(exact), kinds)
        for name, values in kept.items():
            (column := records[name])[: len(self)] = values
            if len(exact) and name not in _STORED_TYPES:
                np.subtract(values[exact], column[exact], out=column[len(self) :], where=np.isfinite(column[exact]))
        return records

    @classmethod
    def of_records(cls, stored: NDArray[np.void]) -> "ScanResults":
        names = stored.dtype.names or ()
        stored, rest = np.split(stored, [np.count_nonzero(stored["digits"]) if "digits" in names else len(stored)])
        own = cls(**{name: stored[name].astype(float) for name in names})
        exact = np.flatnonzero(own.get("digits") == DIGITS)
        for name in names if len(rest) else ():
            getattr(own, name)[exact] += rest[name]
        found = own._scaled(1)
        alone = {"log_p_all": found["log_p"][:, 0]} if "log_p" in found else {}
        return cls(**alone | found | {"withheld": stored["withheld"].astype(np.int64)})

    def _scaled(self, sign: int) -> dict[str, Any]:
        """Multiply or divide the narrow arrays by their power of the marginal effect's error."""
        errors, found = self.get("se_marginal"), dict(vars(self))
        unit, apply = np.where((errors > 0) & (errors < np.inf), errors, 1), np.multiply if sign > 0 else np.divide
        powers = {1: unit, 2: unit * unit}
        return found | {name: apply(found[name].T, powers[_NARROW[name]]).T for name in found if _NARROW.get(name)}
