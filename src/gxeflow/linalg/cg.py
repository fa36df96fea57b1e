"""Preconditioned conjugate gradients for many right-hand sides at once."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from gxeflow.errors import ConvergenceError

Operator = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Iterate:
    """The state of CG: x [size, k], its residual b − A x, the preconditioned residual, and each column's steps."""

    x: Tensor
    residual: Tensor
    correction: Tensor
    iterations: Tensor


def conjugate_gradients(
    apply: Operator,
    precondition: Operator,
    start: Tensor,
    residual: Tensor,
    *,
    b_norms: Tensor,
    tolerance: float,
    limit: int,
    observe: Callable[[Tensor, Tensor], None] | None = None,
) -> Iterate:
    """Solve A x = b from `start`, whose residual is given. Each column takes its own steps and stops alone.

    A column stops when its residual is within `tolerance` of `b_norms`, and its preconditioned residual,
    which estimates the error, is within `tolerance` of x. `observe` sees x and the counts after each step.
    """
    x, r = start.clone(), residual.clone()
    z = precondition(r)
    direction, rz = z.clone(), (r * z).sum(0)
    iterations = torch.zeros(x.shape[1], dtype=torch.int64, device=x.device)
    for step in range(limit + 1):
        converged = (z.norm(dim=0) <= tolerance * x.norm(dim=0)) & (r.norm(dim=0) <= tolerance * b_norms)
        active = (~converged & (rz != 0)).nonzero()[:, 0]
        if len(active) == 0:
            return Iterate(x, r, z, iterations)
        if step == limit or not bool(rz.isfinite().all()):
            break
        d = direction[:, active]
        image = apply(d)
        alpha = rz[active] / (d * image).sum(0)
        x[:, active] += alpha * d
        r[:, active] -= alpha * image
        z[:, active] = precondition(r[:, active])
        previous = rz[active]
        rz[active] = (r[:, active] * z[:, active]).sum(0)
        direction[:, active] = z[:, active] + rz[active] / previous * d
        iterations[active] += 1
        if observe:
            observe(x, iterations)
    worst = float((r.norm(dim=0) / b_norms)[active].max())
    raise ConvergenceError(
        f"conjugate gradients did not converge in {step} iterations for {len(active)} of {x.shape[1]} "
        f"right-hand sides: the relative residual is {worst:.1e}, and {tolerance:.0e} is needed"
    )
