"""Fitting a stretch of blocks while their sums are added up on the device. See `pipeline/summed_fits.py`."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from gxeflow.analyses import BLOCK_ANALYSES
from gxeflow.analyses.driver import Driver, fit_together
from gxeflow.analyses.regression import BlockFit, Totals, add_sums, on_host
from gxeflow.arrays import Floats
from gxeflow.jobs.fitted_blocks import read_fitted_blocks
from gxeflow.jobs.saved_state import saved_state
from gxeflow.linalg.allocation import Allocation
from gxeflow.linalg.workspace import Journal, State, to_host
from gxeflow.pipeline.scope import Scope
from gxeflow.pipeline.summed_fits import SummedFits, pack, stretch_label, unpack
from gxeflow.pipeline.tasks import AbSolve, Fitting, GenomeFit
from gxeflow.progress import Progress
from gxeflow.threads import Background

log = logging.getLogger(__name__)

STATE, BY_SAMPLE = "summed fits", "by_sample."


class _OnlyTicks(Journal):
    """A block is too short to be worth saving, but a job that is told to end need not finish it."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def tick(self, task: str, done: int, total: int) -> None:
        self._journal.save_if_due()


class Summer:
    """Takes the fits of consecutive blocks. A chromosome is condensed in the background, as the device goes on."""

    def __init__(self, analysis: str, statistics: Mapping[str, Floats], background: Background) -> None:
        self._condense, self._statistics, self._background = BLOCK_ANALYSES[analysis].condense, statistics, background
        self.fits: list[BlockFit] = []
        self._by_sample: dict[str, Any] = {}
        self._sums: dict[str, Any] = {}
        self._probe_sums: dict[str, Floats] = {}

    def add(self, fit: BlockFit) -> None:
        for name, values in fit.sums.items():
            if not isinstance(values, torch.Tensor):
                add_sums(self._sums, {name: values})
            else:
                self._sums[name] = values.add_(torch.as_tensor(self._sums.get(name, 0), device=values.device))
        add_sums(self._probe_sums, fit.probe_sums)
        self.fits.append(replace(fit, sums={}, probe_sums={}))

    def end_chromosome(self) -> None:
        """Condense the sums of a chromosome whose blocks have all been added."""
        sums = on_host({name: to_host(own) if torch.is_tensor(own) else own for name, own in self._sums.items()})
        self._sums = {}
        self._background.start(self._set_aside, len(self.fits) - 1, sums)

    def _set_aside(self, number: int, sums: dict[str, Floats]) -> None:
        condensed = self._condense(Totals(sums=sums), self._statistics).sums
        self.fits[number] = replace(self.fits[number], sums=condensed)
        for name in sums.keys() - condensed.keys():
            self._by_sample[name] = np.add(sums[name], self._by_sample.get(name, 0), out=sums[name])

    def so_far(self) -> tuple[list[BlockFit], dict[str, Any]]:
        """Give the fits and the sums by sample. The last fit carries the probes' sums, and an open chromosome's."""
        self._background.wait()
        last = replace(self.fits[-1], sums=on_host(self._sums) or self.fits[-1].sums, probe_sums=self._probe_sums)
        return [*self.fits[:-1], last], self._by_sample

    def snapshot(self) -> State:
        if not self.fits:
            return {}
        fits, by_sample = self.so_far()
        return pack(fits) | {BY_SAMPLE + name: own for name, own in by_sample.items()} | {"open": bool(self._sums)}

    def restore(self, state: State) -> None:
        *self.fits, last = unpack(state)
        self._sums, self._probe_sums = dict(last.sums) if state["open"] else {}, dict(last.probe_sums)
        self.fits.append(replace(last, sums={} if state["open"] else last.sums, probe_sums={}))
        self._by_sample = {name.removeprefix(BY_SAMPLE): state[name] for name in state if name.startswith(BY_SAMPLE)}


class Together(NamedTuple):
    """Fittings of one model and analysis. `driver` and `statistics` are of their traits, one after another."""

    fittings: Sequence[Fitting]
    driver: Driver
    statistics: Mapping[str, Floats]


def sum_and_store(task: AbSolve, scope: Scope, analyses: Mapping[str, Together], allocation: Allocation) -> None:
    """Fit the task's stretch for some analyses, which share one model's A and the reading of its blocks."""
    fittings = [fitting for one in analyses.values() for fitting in one.fittings]
    names, label = (
        [None, *(part.chromosome for part in task.blocks.parts), None],
        stretch_label(range(task.start, task.stop)),
    )
    before, *own, after = names[task.start : task.stop + 2]
    are_whole, following = before != own[0] and after != own[-1], [*own[1:], after]
    with saved_state(scope, fittings[0].model, fittings, task.blocks, label) as journal, Background() as later:
        summers = {name: Summer(name, one.statistics, later) for name, one in analyses.items()}
        for name, summer in summers.items():
            if saved := journal.resume(f"{STATE} of {name}"):
                summer.restore(saved)
            journal.track(f"{STATE} of {name}", summer.snapshot)
        done, drivers = len(summer.fits), {name: one.driver for name, one in analyses.items()}
        blocks, started = read_fitted_blocks(scope, task.parts[done:], fittings), time.perf_counter()
        progress = Progress(log, "Fitting", "blocks", len(blocks))
        with closing(fit_together(blocks, drivers, allocation, _OnlyTicks(journal))) as fits:
            for number in range(done, len(own)):
                journal.save_if_due()
                # All are made before any is added, so that a saved state has as many blocks of each.
                for name, fit in next(fits).items():
                    summers[name].add(fit)
                    if are_whole and following[number] != own[number]:
                        summers[name].end_chromosome()
                log.debug("Block %d of %d took %.3f s", number + 1, len(own), time.perf_counter() - started)
                started = time.perf_counter()
                progress.advance(1)
        for name, one in analyses.items():
            (summed, by_sample), first = summers[name].so_far(), 0
            for fitting in one.fittings:
                chosen = slice(first, first := first + len(fitting.batch.traits))
                packed = pack([fit.of_traits(chosen) for fit in summed])
                record = SummedFits(packed, {name: values[chosen] for name, values in by_sample.items()})
                scope.pieces.store(GenomeFit(fitting, task.blocks), label, record, allocation.provenance)
    journal.end_if_told()
