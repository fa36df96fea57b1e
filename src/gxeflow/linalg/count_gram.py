"""The exact Gram of columns that are linear in the same codes, from integer products.

Within a stratum of samples that share their weight, each such column is α + β z. Here z is the code less the
whole number nearest its mean, which keeps rare codes from cancelling, and a missing z is that mean's
remainder. So Z′Z is an integer Gram plus a sparse correction, and the rest follows from it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from gxeflow.arrays import length, spans
from gxeflow.linalg.columns import CodedColumns, Codes, Columns, DenseColumns, ScaledColumns
from gxeflow.linalg.design_matrix import DesignMatrix
from gxeflow.linalg.kernels import kernels_for
from gxeflow.linalg.packing import MISSING
from gxeflow.linalg.panels import SymmetricMatrix
from gxeflow.linalg.products import multiply_counts, sum_counts
from gxeflow.linalg.workspace import Workspace

MOST_STRATA = 3  # each costs a pass over the triangle
DENSE_GAP_SHARE = 0.04  # with more missing entries than this, dense products are faster than the sparse sums
MOST_PLAIN_COLUMNS = 1024


@dataclass(frozen=True)
class _Term:
    span: slice
    coded: CodedColumns
    scaled: ScaledColumns

    def line(self, sample: int, shift: Tensor) -> tuple[Tensor, Tensor]:
        """The intercept α and slope β of each column's line through the codes, in the stratum that holds `sample`."""
        levels, scaled = self.coded.levels, self.scaled
        weight = 1.0 if scaled.weights is None else scaled.weights[sample]
        centre = 0.0 if scaled.centre is None else scaled.centre
        scale = 1.0 if scaled.scale is None else scaled.scale
        at_shift = levels.gather(1, shift.long()[:, None])[:, 0]
        return (at_shift * weight - centre) / scale, (levels[:, 1] - levels[:, 0]) * weight / scale


def count_gram(design: DesignMatrix) -> SymmetricMatrix | None:
    """The exact X′X, or None unless the design is a few dense columns and then terms linear in the same codes."""
    first = design.terms[0]
    plain = first if isinstance(first, DenseColumns) and len(first) <= MOST_PLAIN_COLUMNS else None
    candidates = [_linear_term(*pair) for pair in zip(design.terms, design.term_spans, strict=True)]
    terms = [term for term in candidates if term]
    if not terms or len(terms) + (plain is not None) < len(candidates):
        return None
    codes, strata = terms[0].coded.codes, _strata(terms, design.n_samples)
    if strata is None or any(term.coded.codes is not codes for term in terms):
        return None

    workspace, done = design.workspace, 0
    total = SymmetricMatrix(design.n_columns, workspace)
    name = f"groups in panels of {workspace.placement.panel_rows}"
    if (saved := workspace.journal.resume(name)) and (done := int(saved["done"])):
        total.restore(saved)
    workspace.journal.track(name, lambda: {"done": done, **(total.snapshot() if done else {})})
    for stratum in strata[done:]:
        part = codes if len(strata) == 1 else codes.take(torch.arange(stratum.start, stratum.stop))
        _add_stratum(total, terms, part, codes.mean, stratum)
        done += 1
    if plain is not None:
        total.add(0, 0, design.project(plain.values.T), design.n_samples)
    workspace.journal.forget(name)
    return total


def _linear_term(term: Columns, span: slice) -> _Term | None:
    scaled = term if isinstance(term, ScaledColumns) else ScaledColumns(term)
    base = scaled.base
    return _Term(span, base, scaled) if isinstance(base, CodedColumns) and base.linear else None


def _strata(terms: list[_Term], n_samples: int) -> list[slice] | None:
    borders = {0, n_samples}
    for term in terms:
        if term.scaled.weights is not None:
            changes = term.scaled.weights.diff().nonzero()[:, 0] + 1
            borders.update(changes[:MOST_STRATA].tolist())
    edges = sorted(borders)
    return list(map(slice, edges, edges[1:])) if len(edges) <= MOST_STRATA + 1 else None


def _add_stratum(total: SymmetricMatrix, terms: list[_Term], codes: Codes, mean: Tensor, stratum: slice) -> None:
    device = total.workspace.device
    shift = mean.round()
    levels = torch.arange(4, dtype=torch.float64, device=codes.device) - shift[:, None]
    levels[:, MISSING] = 0
    remainder = mean - shift
    sums = ((codes.counts * levels).sum(1) + codes.counts[:, MISSING] * remainder).to(device)
    inner = _imputed_gram(CodedColumns(codes, levels, False), shift, remainder, total.workspace, f"{stratum}")
    lines = [[part.to(device) for part in term.line(stratum.start, shift)] for term in terms]
    for rows, panel in inner:
        panel = panel.to(device)
        for t, (row_term, (row_offset, row_slope)) in enumerate(zip(terms, lines, strict=True)):
            for column_term, (offset, slope) in zip(terms[: t + 1], lines, strict=False):
                left = torch.stack([row_offset, row_slope * sums], dim=1)
                right = torch.stack([slope * sums + length(stratum) * offset, offset])
                pieces = [(rows, slice(0, rows.stop), panel)]
                if row_term is not column_term:  # a block between two terms is a full square
                    pieces.append((slice(0, rows.start), rows, panel[:, : rows.start].T))
                for down, across, piece in pieces:
                    block = (piece * row_slope[down, None]).mul_(slope[across]).add_(left[down] @ right[:, across])
                    total.add(row_term.span.start + down.start, column_term.span.start + across.start, block)


def _imputed_gram(
    observed: CodedColumns, shift: Tensor, remainder: Tensor, workspace: Workspace, name: str
) -> SymmetricMatrix:
    """The Gram of columns whose missing calls are imputed.

    Z′Z = C′C + H + H′, for Z = C + M D with the 0/1 gaps M and remainders D, and H = D M′(C + M D / 2).
    """
    name = f"gaps of {name} in panels of {workspace.placement.panel_rows}"
    if saved := workspace.journal.resume(name):
        gram, done = SymmetricMatrix(len(observed), workspace), int(saved["done"])
        gram.restore(saved)
    else:
        gram, done = sum_counts(DesignMatrix([observed], workspace), f"counts, before {name}"), 0
    workspace.journal.track(name, lambda: {"done": done, **gram.snapshot()})
    n_gaps, shift, remainder = (
        part.to(workspace.device) for part in (observed.codes.counts[:, MISSING], shift, remainder)
    )
    for columns, code_sums, shared_gaps in _sums_over_gaps(observed.codes, workspace, done):
        weight = shift[columns] - MISSING + remainder[columns] / 2
        half = (shared_gaps * weight).add_(code_sums).addr_(n_gaps, shift[columns], alpha=-1)
        half *= remainder[:, None]
        gram.add(0, columns.start, half)
        gram.add(columns.start, 0, half.T)
        done = columns.stop
        workspace.journal.tick("missing calls", done, len(observed))
    workspace.journal.forget(name)
    gram.symmetrise()
    return gram


def _sums_over_gaps(codes: Codes, workspace: Workspace, start: int) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield (columns, M′ codes, M′M), with the last two restricted to those columns."""
    share = float(codes.counts[:, MISSING].mean()) / codes.n_samples
    if share == 0:
        return
    runs = [run for run in spans(len(codes), workspace.placement.panel_rows) if run.start >= start]
    if share <= DENSE_GAP_SHARE:
        offsets, gaps = codes.gaps
        for run in runs:
            sums, shared = kernels_for(codes.device).sum_over_gaps(codes.words[run], codes.n_samples, offsets, gaps)
            yield run, sums.to(workspace.device), shared.to(workspace.device)
        return
    levels = torch.arange(4, dtype=torch.float64, device=codes.device).repeat(len(codes), 1)
    design = DesignMatrix([CodedColumns(codes, levels, False)], workspace)
    for run in runs:
        sums, shared = torch.zeros((2, len(codes), length(run)), dtype=torch.float64, device=workspace.device)
        padded = slice(run.start, run.start + workspace.placement.panel_rows)
        for _, tile in design.tiles(torch.int8, 16384, bytes_per_entry=6):
            gaps = (tile == MISSING).view(torch.int8)
            sums += multiply_counts(gaps, tile[padded], workspace)[: len(codes), : length(run)]
            shared += multiply_counts(gaps, gaps[padded], workspace)[: len(codes), : length(run)]
        yield run, sums, shared
