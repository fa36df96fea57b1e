"""Each variant's sums of squares once it is adjusted for the covariates, and how far coarse weights may move them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gxeflow.analyses.scan.column import FEWEST_DIGITS
from gxeflow.analyses.scan.estimates import invert
from gxeflow.analyses.scan.run import Run
from gxeflow.analyses.scan.weights import Products
from gxeflow.files.formatting import DIGITS
from gxeflow.linalg.coarse import ROUNDING_SPREAD

# What a result may be off by, as it is printed: a z, and a standard error as a share of itself.
MOST_Z_ERROR, MOST_SE_ERROR = 0.005, 0.002
DEVIATIONS = 6  # of the rounding's effect, which must fit within those
FLOAT32_ERROR = 1e-6


class Adjusted:
    """Z′WZ and any Z′ diag(v) Z as [traits, variants, terms, terms], where Z is [g, g∘e…] less its fit on Q.

    `plain` has each trait's products with W, and each of the `sandwiches` those with a v.
    """

    def __init__(self, run: Run, plain: Sequence[Products], *sandwiches: Sequence[Products]) -> None:
        self._run, self._products, self.is_coarse = run, [plain, *sandwiches], plain[0].cross.kind.is_coarse
        self._sums = [Products.of(own, run) for own in self._products]
        self.fitted, self.own = self._sums[0]
        self._update()

    def make_exact(self, chosen: Tensor) -> None:
        if chosen.any():
            self._run.make_exact(chosen)
            self._update()

    def _update(self) -> None:
        for products, (cross, _) in zip(self._products, self._sums, strict=True):
            self._run.correct([one.cross for one in products], cross.flatten(2))
        self.matrices, self._misfits = [self.own - _inner(self.fitted, self.fitted)], list[Tensor]()
        for products, (cross, own) in zip(self._products[1:], self._sums[1:], strict=True):
            spread = self.fitted.flatten(1, 2) @ torch.stack([one.spread for one in products])
            self._misfits.append(cross - spread.view_as(cross))
            self.matrices.append(own - _inner(cross, self.fitted) - _inner(self.fitted, self._misfits[-1]))

    def error(self) -> Tensor:
        """Give one deviation of the relative error in each effect and its standard error. It is NaN if unbounded."""
        run, squares = self._run, self.fitted.square()
        sizes = ROUNDING_SPREAD**2 * run.at([one.projection.squares for one in run.traits if one.projection.squares])
        steps = [torch.stack([one.squared_steps for one in own]) for own in self._products]
        errors = []
        for number, (matrix, (_, own)) in enumerate(zip(self.matrices, self._sums, strict=True)):
            # Errors are set against what the fit, and the other terms, leave of each term.
            diagonal = own.diagonal(dim1=2, dim2=3)
            inverse, is_sound = invert(matrix.flatten(0, 1), diagonal.flatten(0, 1))
            scales = inverse.diagonal(dim1=1, dim2=2).where(is_sound[:, None], torch.nan).reshape(diagonal.shape)
            of_fit, of_own = ((scales[..., None] * one[:, None]).amax(2) * sizes for one in (steps[0], steps[number]))
            # Each sum's error meets that column's part in the variant's fit, or in what a sandwich has beyond it.
            variance = ((scales[..., None] * squares).sum(2) * of_own).sum(2)
            if number:
                variance += ((scales[..., None] * self._misfits[number - 1].square()).sum(2) * of_fit).sum(2)
            errors.append(2 * variance.sqrt() + of_fit.sum(2) + FLOAT32_ERROR * (scales * diagonal).sum(2))
        plain, *sandwiches = errors
        return plain.hypot(torch.stack(sandwiches).amax(0) / 2) if sandwiches else plain


def true_digits(error: Tensor) -> Tensor:
    """Count the digits to print of a result with this relative error, which is not exact."""
    return error.log10().neg_().floor_().nan_to_num_(0).clamp_(FEWEST_DIGITS, DIGITS - 1)


def is_close_enough(error: Tensor, z: Tensor, effects: Tensor, errors: Tensor) -> Tensor:
    """Say whether some `effects` and their standard `errors` […, k] keep to the bounds once they are printed.

    `z` is the largest of any combination of the effects, since the error in one may come from another.
    """
    digits, moved = true_digits(error)[..., None], DEVIATIONS * error
    of_effects, of_errors = (0.5 * 10 ** (one.abs().log10().floor() + 1 - digits) for one in (effects, errors))
    printing = ((of_effects + of_errors * effects.abs() / errors) / errors).nan_to_num().amax(-1)
    return (moved + 5 * 10**-FEWEST_DIGITS <= MOST_SE_ERROR) & (moved * z.nan_to_num() + printing <= MOST_Z_ERROR)


def _inner(left: Tensor, right: Tensor) -> Tensor:
    """Give left right′ for each variant. On a card, a batched matrix product is slow for matrices of two rows."""
    return (left[..., None, :] * right[..., None, :, :]).sum(-1) if left.is_cuda else left @ right.mT
