"""Fitting models to blocks. The Python functions, the staged jobs and the fused GPU job all come through here.

For one model and block, X is [samples, columns] and the targets Y are [samples, k]. The fit takes
A = X′X / n and b = X′Y / n. The staged jobs compute those one at a time, store them, and hand them back.
"""

from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from gxeflow.analyses.regression import BlockAnalysis, BlockFit, Design, Options, on_host
from gxeflow.analyses.terms import BlockMatrix, Constants, build_matrix
from gxeflow.arrays import Floats
from gxeflow.genotypes.blocks import SampleRows, VariantSet
from gxeflow.genotypes.on_device import Loader, are_calls, read_ahead
from gxeflow.linalg.allocation import LARGE_PROBLEM_COLUMNS, Allocation
from gxeflow.linalg.gram import EXACT_WORK, Gram, build_gram
from gxeflow.linalg.least_squares import least_squares
from gxeflow.linalg.parallel import made_ahead
from gxeflow.linalg.workspace import HOST, Journal, Workspace

Key = TypeVar("Key")
Made = TypeVar("Made")
SMALL_SHARE = 0.01  # of a card
# A large study may have many small blocks, which float64 would make slower than a few large ones.
LARGE_STUDY_SAMPLES, LESS_EXACT_WORK = 20_000, 50


def exact_work_of(analysis: BlockAnalysis, n_samples: int) -> float:
    """Give the most multiplications for which a block's A is taken in float64."""
    if analysis.exact_work is None:
        return EXACT_WORK
    return analysis.exact_work / (LESS_EXACT_WORK if n_samples >= LARGE_STUDY_SAMPLES else 1)


@dataclass(frozen=True)
class Equations:
    """One block's regression, ready to solve. `targets` [samples, k] is in the design's order.

    `probes` is [probes, samples], if the analysis has any. `shared` holds what the blocks have in common.
    """

    design: Design
    matrix: BlockMatrix
    gram: Gram
    stored_b: Tensor | None
    targets: Tensor
    probes: Tensor | None
    variants: VariantSet
    constants: Constants
    shared: dict[Hashable, Any] = field(default_factory=dict)

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """Make something of the targets alone, or give it again if an earlier block has made it."""
        if key not in self.shared:
            self.shared[key] = make()
        return self.shared[key]

    @cached_property
    def b(self) -> Tensor:
        """The right-hand sides X′Y / n: a column for each target, and then one with the means of X's columns."""
        return _right_hand_sides(self.design, self.matrix, self.targets) if self.stored_b is None else self.stored_b


class Driver:
    """Fits one model to any block, for the same targets.

    `rows` and `targets` are in the sample set's order. Only `gram` does without targets. `probes` is as the
    analysis made it. A driver that has the device to itself is `resident`: its targets stay there, and so do the
    values for each sample in its fits' `sums`. `n_targets` counts those of any drivers that share its A, too.
    """

    def __init__(
        self,
        analysis: BlockAnalysis,
        options: Options,
        design: Design,
        rows: SampleRows,
        targets: Floats | None,
        allocation: Allocation,
        probes: Floats | None = None,
        *,
        resident: bool = False,
        n_targets: int = 0,
    ) -> None:
        self.design, self._n_targets = design, n_targets
        home, self._resident = allocation.device if resident else HOST, resident
        self._shared: dict[Hashable, Any] = {}
        self._probes = None if probes is None else torch.from_numpy(probes).to(home)
        self._analysis, self._options, self._allocation = analysis, options, allocation
        self._rows = {key: own[design.order] for key, own in rows.items()}
        self._constants, self._targets = cache(partial(Constants.of, design)), torch.empty((len(design.order), 0))
        if targets is not None and resident:
            self._targets = (
                torch.from_numpy(targets)
                .to(home)
                .T.contiguous()
                .index_select(1, torch.from_numpy(design.order).to(home))
                .T
            )
        elif targets is not None:
            # They wait on the host, since a card has room for one model's targets only.
            self._targets = torch.empty(targets.shape, dtype=torch.float64, pin_memory=allocation.device.type == "cuda")
            torch.index_select(torch.from_numpy(targets), 0, torch.from_numpy(design.order), out=self._targets)

    def gram(self, block: Loader, journal: Journal) -> Gram:
        return self._gram(self._matrix(block, self._workspace(block, journal)))

    def right_hand_sides(self, block: Loader, journal: Journal) -> Tensor:
        workspace = self._workspace(block, journal)
        return _right_hand_sides(self.design, self._matrix(block, workspace), self._targets.to(workspace.device))

    def fit(
        self, block: Loader, journal: Journal, stored: Callable[[Workspace], tuple[Gram, Tensor]] | None = None
    ) -> BlockFit:
        """Build one block's equations and solve them.

        `stored` loads the A and b that `gram` and `right_hand_sides` gave earlier.
        """
        return self.solve(self.equations(block, journal, stored))

    def equations(
        self, block: Loader, journal: Journal, stored: Callable[[Workspace], tuple[Gram, Tensor]] | None = None
    ) -> Equations:
        workspace = self._workspace(block, journal)
        matrix = self._matrix(block, workspace)
        gram, b = stored(workspace) if stored else (self._gram(matrix), None)
        constants = self._constants(workspace.data_device)
        return Equations(self.design, matrix, gram, b, self._targets, self._probes, block.variants, constants)

    def solve(self, equations: Equations) -> BlockFit:
        """Fit this driver's targets. The equations may come from another driver with the same design."""
        targets = self._targets.to(equations.matrix.x.workspace.device)
        equations = replace(
            equations, targets=targets, probes=self._probes, shared=self._shared if self._resident else {}
        )
        if not self._analysis.fit:
            return _least_squares(equations, self._analysis.r2_is_fitted_variance)
        fit = self._analysis.fit(equations, self._options)
        return fit if self._resident else replace(fit, sums=on_host(fit.sums))

    def _workspace(self, block: Loader, journal: Journal) -> Workspace:
        problem = self.design.size.problem(block.block, max(self._n_targets, self._targets.shape[1]))
        return self._allocation.workspace(problem, journal)

    def _matrix(self, block: Loader, workspace: Workspace) -> BlockMatrix:
        genotypes = block.columns(self._rows, workspace.data_device)
        matrix = build_matrix(self.design, genotypes, workspace, self._constants(workspace.data_device))
        x, has_rough_passes = matrix.x, self._analysis.exact_work is not None
        if has_rough_passes and x.n_samples * x.n_columns**2 > exact_work_of(self._analysis, x.n_samples):
            return replace(matrix, x=x.holding(workspace.rough_dtype))
        return matrix

    def _gram(self, matrix: BlockMatrix) -> Gram:
        exact_work = exact_work_of(self._analysis, matrix.x.n_samples)
        return build_gram(matrix.x, exact_work=exact_work, has_ridge=self._analysis.is_penalised)


def _right_hand_sides(design: Design, matrix: BlockMatrix, targets: Tensor) -> Tensor:
    centred = targets - targets.mean(0) * design.intercept
    return matrix.x.project(torch.cat([centred, torch.ones_like(targets[:, :1])], dim=1))


def fit_blocks(
    blocks: Sequence[VariantSet],
    drivers: Callable[[int], Mapping[Key, Driver]],
    allocation: Allocation,
    journal: Callable[[int, Key], AbstractContextManager[Journal]] = lambda number, key: nullcontext(Journal()),
) -> Generator[tuple[int, Key, BlockFit], None, None]:
    """Fit each block with the `drivers` for its number, while the next block is read.

    A fit is yielded before its journal closes, so that its saved state lasts until the caller has stored it.
    Drivers in a row that hold one `Design` object share its A, and must share their journal.
    """
    home = _home_of(blocks, allocation)
    with read_ahead(blocks, home, pinned=home != allocation.device) as loaded:
        for number, block in enumerate(loaded):
            equations = None
            for key, driver in drivers(number).items():
                with journal(number, key) as kept:
                    if equations is None or equations.design is not driver.design:
                        equations = None  # there is room for only one A
                        equations = driver.equations(block, kept)
                    yield number, key, driver.solve(equations)


def fit_together(
    blocks: Sequence[VariantSet], drivers: Mapping[Key, Driver], allocation: Allocation, journal: Journal
) -> Generator[dict[Key, BlockFit], None, None]:
    """Yield each block's fits by some drivers that share its A.

    A card builds a small block's A while it solves the one before. Such a block is too short to need a journal.
    """
    home, first = _home_of(blocks, allocation), next(iter(drivers.values()))
    is_small = first.design.size.n_columns(max(map(len, blocks))) <= LARGE_PROBLEM_COLUMNS
    overlaps = is_small and home.type == "cuda" and len(allocation.devices) == 1 and are_calls(blocks)
    with read_ahead(blocks, home, pinned=home != allocation.device) as loaded:
        built = (first.equations(block, Journal() if overlaps else journal) for block in loaded)
        with made_ahead(built, home, if_so=overlaps) as ahead:
            for equations in ahead:
                fits = {key: driver.solve(equations) for key, driver in drivers.items()}
                del equations  # there may be room for only one A
                yield fits


def _home_of(blocks: Sequence[VariantSet], allocation: Allocation) -> torch.device:
    """Small blocks go straight to a card, so that the copy overlaps its work."""
    largest = max(Loader(block).preload_bytes for block in blocks)
    return allocation.device if largest <= SMALL_SHARE * min(allocation.card_bytes, default=0) else HOST


def _least_squares(equations: Equations, r2_is_fitted_variance: bool) -> BlockFit:
    x, spans, intercept = equations.matrix.x, equations.matrix.spans, equations.design.intercept
    offsets = equations.targets.mean(0) * intercept
    centred = equations.targets - offsets
    solution = least_squares(x, equations.gram, equations.b[:, :-1], centred)
    coefficients, kept = solution.coefficients.cpu(), solution.kept.cpu().numpy()
    total = centred.square().mean(0).cpu()
    explained = total - solution.mean_square_error.cpu()
    if r2_is_fitted_variance:
        r2 = (explained - (equations.b[:, -1].cpu() @ coefficients) ** 2) * x.n_samples / (x.n_samples - 1)
    else:
        r2 = explained / total
    stated = equations.matrix.restate(coefficients.numpy())
    stated[0] += offsets.cpu().numpy()
    return BlockFit(
        n_samples=x.n_samples,
        columns=x.n_columns - intercept,
        rank=int(kept.sum()) - intercept,
        intercept=intercept,
        r2=r2.clamp_min(0).numpy(),
        iterations=solution.iterations.cpu().numpy(),
        residual=solution.relative_residual.cpu().numpy(),
        coefficients={name: stated[span] for name, span in spans.items()},
        kept={name: kept[span] for name, span in spans.items()},
    )
