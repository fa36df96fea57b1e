"""GENIE's moment equations (Pazokitoroudi and others, AJHG 2024), in dense form, as a yardstick for `robust`.

Variants fall into 8 bins: two of frequency by four of LD score. Each bin has a G and a G×E kernel, and there are two
for noise, the identity and diag(e²). With P removing the fixed effects, the variances σ solve T σ = q, where
T = tr(P Kₐ P Kᵦ) and q = y′P Kₐ P y. The program estimates those traces from random vectors; here they are exact.
"""

import numpy as np

from gxeflow.arrays import Floats

COMMON = 0.05


def ld_scores(g: Floats) -> Floats:
    """Each standardised variant's sum of r² over the others, less what chance adds."""
    single = g.astype(np.float32)
    return np.square(single.T @ single / len(g)).sum(0) - g.shape[1] / len(g)


class Genie:
    def __init__(self, g: Floats, minor_frequency: Floats, scores: Floats) -> None:
        labels = 4 * (minor_frequency > COMMON) + np.digitize(scores, np.quantile(scores, [0.25, 0.5, 0.75]))
        self._bins = [g[:, labels == label].astype(np.float32) for label in np.unique(labels)]
        self._kernels = [part @ part.T / part.shape[1] for part in self._bins]

    def gxe(self, traits: Floats, exposure: Floats, covariates: Floats) -> Floats:
        """Each trait's G×E, as a share of its variance after the covariates."""
        n, e = len(exposure), ((exposure - exposure.mean()) / exposure.std()).astype(np.float32)
        basis = np.linalg.qr(np.column_stack([np.ones(n), covariates, e]))[0].astype(np.float32)
        total = np.square(traits - basis[:, :-1] @ (basis[:, :-1].T @ traits)).sum(0)
        y = (traits - basis @ (basis.T @ traits)).astype(np.float32)
        kernels = np.empty((2 * len(self._bins) + 2, n, n), np.float32)
        kernels[:-2] = self._kernels * 2
        kernels[len(self._bins) : -2] *= e * e[:, None]
        kernels[-2], kernels[-1] = np.eye(n), np.diag(e**2)
        for kernel in kernels:
            kernel -= basis @ (basis.T @ kernel)
            kernel -= (kernel @ basis) @ basis.T
        traces = sum(rows @ rows.T for rows in (kernels[:, row].astype(float) for row in range(n)))
        forms = [np.square(part.T @ z).mean(0) for z in (y, e[:, None] * y) for part in self._bins]
        variances = np.linalg.solve(traces, np.array([*forms, np.square(y).sum(0), e**2 @ np.square(y)]))
        parts = variances * np.trace(kernels, axis1=1, axis2=2)[:, None]
        return parts[len(self._bins) : -2].sum(0) / total
