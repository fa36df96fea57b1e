"""Other variances for SKAT's statistic: whether any has the model's power and the sandwich's level.

python benchmarks/compare_set_tests.py [--tests N]

Only the carriers are simulated, with no covariates. `pooled` scales the model's covariance by the carriers' noise
around their own interactions, as an F test does, with residuals clipped at 2.5 deviations. `by variant` also lets each
variant's own carriers raise its variance.
"""

import argparse
import math

import numpy as np

from gxeflow.analyses.sets.tails import log_mixture_tail
from gxeflow.arrays import Floats

SAMPLES, VARIANTS, LEVEL, CLIPPED, PRIOR_DEGREES = 10_000, 30, 1e-3, 2.5, 10
CASES = (
    "mixed signs",
    "equal noise",
    "skewed trait",
    "skewed trait and exposure",
    "noisier carriers",
    "noise grows with e",
)


def simulated(case: str, rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
    counts = 1 + rng.poisson(2 * SAMPLES * np.exp(rng.uniform(math.log(1e-4), math.log(5e-3), VARIANTS)))
    variant = np.repeat(np.arange(VARIANTS), counts)
    e, r = rng.standard_normal((2, len(variant)))
    r = (np.exp(0.8 * r) - 1.377) / 1.304 if "skewed" in case else r
    e = (np.exp(e) - 1.65) / 2.16 if "exposure" in case else e
    r *= np.where(rng.random(VARIANTS) < 0.2, 2, 1)[variant] if case == "noisier carriers" else 1
    r *= np.sqrt(0.5 + 0.5 * e**2) if case == "noise grows with e" else 1
    r += e * rng.choice([-0.3, 0, 0, 0.3], VARIANTS)[variant] * (case == "mixed signs")
    column = np.unique(np.where(counts > 10, np.arange(VARIANTS), -1)[variant], return_inverse=True)[1]
    return np.eye(column.max() + 1)[column], e, r


def log_tails(g: Floats, e: Floats, r: Floats) -> list[float]:
    """The columns have no carriers in common, so every covariance is diagonal."""
    sizes = g.sum(0)

    def centred(values: Floats) -> Floats:
        return values - g @ (values @ g / sizes)

    z, left = g * centred(e)[:, None] * (1 - sizes / 2 / SAMPLES) ** 24, 1 - g @ (1 / sizes)
    u, information, shares = centred(r) @ z, (z**2).sum(0).clip(1e-12), (z**2).sum(1)
    parts = shares * centred(r) ** 2 / left.clip(1e-6)
    sandwich = parts @ g
    widened = sandwich.sum() + (u @ u - sandwich.sum()) / math.sqrt(1 - parts @ parts / (sandwich @ sandwich))
    found = [log_mixture_tail(widened, sandwich), log_mixture_tail(u @ u, information)]

    u = (clipped := centred(r.clip(-CLIPPED, CLIPPED))) @ z
    noise, room = shares * (clipped - z @ (u / information)) ** 2, shares * (left - z**2 @ (1 / information))
    pooled, degrees = noise.sum() / room.sum(), max(1, round(room.sum() ** 2 / (room @ room)))
    own_degrees = (room @ g) ** 2 / (room**2 @ g).clip(1e-30)
    own = (own_degrees * (noise @ g) / (room @ g).clip(1e-30) + PRIOR_DEGREES * pooled) / (own_degrees + PRIOR_DEGREES)
    by_noise = (information * pooled, information * np.maximum(own, pooled))
    return found + [log_mixture_tail(0, np.r_[one, np.full(degrees, -(u @ u) / degrees)]) for one in by_noise]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, default=40_000)
    n_tests, rng = parser.parse_args().tests, np.random.default_rng(1)
    print("| Case | Sandwich | Model | Pooled | By variant |\n" + "| --- " * 5 + "|")
    for case in CASES:
        shares = np.mean([np.less(log_tails(*simulated(case, rng)), math.log(LEVEL)) for _ in range(n_tests)], 0)
        print(
            f"| {case} |",
            " | ".join(f"{one:.0%}" if case == CASES[0] else f"{one / LEVEL:.1f}" for one in shares),
            "|",
            flush=True,
        )


if __name__ == "__main__":
    main()
