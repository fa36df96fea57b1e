"""Sums over the samples that are at risk of each event, with Efron's ties and late entry.

They are differences of running sums, so that nothing of events × samples is ever made. They suit NumPy and torch.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import scipy

from gxeflow.arrays import Flags, Floats


def _running(values: Floats) -> Floats:
    found = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    np.cumsum(values, -1, out=found[..., 1:])
    return found


@dataclass(frozen=True)
class RiskSets:
    """A sample is at risk after its entry, and up to its end.

    Attributes:
        events: The samples that have one, in order of time.
        by_end, by_entry: The samples, last first. The second has only those that miss some event by entering late.
        n_ending, n_late: For each event, how many of those end, or enter, no earlier.
        first_tied, end_tied: For each event, the run of those at the same time.
        gone: For each event, the share of those that counts as having had theirs.
        first, end: For each sample, the run of events that it is at risk of.
        running: Gives the running sums along the last axis, from 0.
    """

    events: Any
    by_end: Any
    by_entry: Any
    n_ending: Any
    n_late: Any
    first_tied: Any
    end_tied: Any
    gone: Any
    first: Any
    end: Any
    running: Callable[[Any], Any] = _running

    @classmethod
    def of(cls, has_event: Flags, end: Floats, entry: Floats | None = None) -> "RiskSets":
        entry = np.full(len(end), -np.inf) if entry is None else entry
        by_end = np.argsort(-end, kind="stable")
        events = by_end[has_event[by_end]][::-1].copy()
        late = np.flatnonzero(entry >= (times := end[events]).min(initial=np.inf))
        by_entry = late[np.argsort(-entry[late], kind="stable")]
        counts = (
            np.searchsorted(-own[order], -times, side="right") for own, order in ((end, by_end), (entry, by_entry))
        )
        first_tied, end_tied = np.searchsorted(times, times), np.searchsorted(times, times, side="right")
        gone = (np.arange(len(times)) - first_tied) / (end_tied - first_tied)
        at_risk = (np.searchsorted(times, own, side="right") for own in (entry, end))
        return cls(
            events,
            by_end,
            by_entry,
            next(counts),
            next(counts),
            first_tied,
            end_tied,
            gone,
            next(at_risk),
            next(at_risk),
        )

    def converted(self, convert: Callable[[Any], Any], running: Callable[[Any], Any]) -> "RiskSets":
        return replace(
            self, running=running, **{one.name: convert(getattr(self, one.name)) for one in fields(self)[:-1]}
        )

    def _over_ties(self, by_event: Any) -> Any:
        running = self.running(by_event)
        return running[..., self.end_tied] - running[..., self.first_tied]

    def sums(self, values: Any) -> Any:
        """Sum [..., samples] over each event's risk set."""
        found = self.running(values[..., self.by_end])[..., self.n_ending]
        if len(self.by_entry):
            found -= self.running(values[..., self.by_entry])[..., self.n_late]
        return found - self.gone * self._over_ties(values[..., self.events])

    def sums_of_columns(self, risks: Floats, x: Floats) -> Floats:
        """Give the `sums` of x [samples, columns] times the risks, as [events, columns], in one pass over NumPy's x."""
        # From the last event back, each sample joins the risk set at its `end` and leaves it at its `first`.
        entries = (np.column_stack(own).ravel() for own in ([risks, -risks], [self.end, self.first]))
        changes = scipy.sparse.csc_array((*entries, 2 * np.arange(len(x) + 1)), (len(self.events) + 1, len(x)))
        at_risk = (changes @ x)[:0:-1].cumsum(0)[::-1]
        return at_risk - (self.gone * self._over_ties((risks[self.events, None] * x[self.events]).T)).T

    def spread(self, by_event: Any) -> Any:
        """Sum [..., events] over those that each sample is at risk of."""
        running = self.running(by_event)
        found = running[..., self.end] - running[..., self.first] if len(self.by_entry) else running[..., self.end]
        found[..., self.events] -= self._over_ties(by_event * self.gone)
        return found
