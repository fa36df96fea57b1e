"""The dense references of `robust`, joined into its default: with the balanced ridge, and without the leak."""

from dataclasses import replace
from itertools import cycle

import cohorts
import numpy as np
from shared_material import reference

from gxeflow.analyses import robust
from gxeflow.analyses.robust.balance import balance
from gxeflow.analyses.robust.probes import make_probes
from gxeflow.linalg.allocation import Allocation


def probes_of(blocks, e, covariates=None, means=None):
    """[probes, samples] in the design's order, and the same as the reference takes them."""
    design = robust.design("joint", cohorts.context(e, covariates), {})
    variants = list(map(cohorts.variant_set, blocks))
    if means:  # those of all genotyped samples, which say which allele is the minor one
        variants = [replace(one, means=own) for one, own in zip(variants, means, strict=True)]
    probes = make_probes(design, variants, {"matrix": np.arange(len(e))})
    return probes, np.hsplit(probes.T[np.argsort(design.order)], 3)


def penalties_of(blocks, covariates=None, allocation=None):
    """Each block's, for the default ridge."""
    n_samples, variants = len(blocks[0]), list(map(cohorts.variant_set, blocks))
    covariates = np.empty((n_samples, 0)) if covariates is None else covariates
    found = balance(variants, {"matrix": np.arange(n_samples)}, covariates, allocation or Allocation())
    return np.split(4 * found, np.cumsum(list(map(len, variants)))[:-1])


def with_penalties(blocks, penalties, name="robust"):
    """The reference, which takes these penalties for these blocks in turn, whatever its `ridge`."""
    dense, bases = reference(name), reference("balanced").bases
    each = cycle([own[np.nanstd(block, 0) > 0] for block, own in zip(blocks, penalties, strict=True)])
    dense.bases = lambda Qc, g, e, ridge: bases(Qc, g, e, next(each))
    return dense


def calibrated(blocks, y, e, covariates, probes, *, dense=None, weights=None, ridge=0.5):
    """{component: (estimate, se, se under the null)}, and {component: (κ, ω)}."""
    dense, balanced = dense or reference("robust"), reference("balanced")
    predict, known = dense.predict, dense.calibrate(blocks, e, covariates, probes, ridge)
    r, _, u, _ = zip(*(predict(blocks, own, e, covariates, ridge=ridge) for own in probes[:2]), strict=True)
    counts = balanced.counts(r, u)

    def without_leak(*arguments):
        r, d, u, v0 = predict(*arguments)
        return r, d, balanced.without_leak(u, counts) * counts.diagonal()[:, None, None], v0

    dense.predict = without_leak
    found = dense.estimate(blocks, y, e, covariates, weights, known, ridge)
    dense.predict = predict
    return found, known


def by_default(blocks, y, e, covariates=None, means=None):
    dense = with_penalties(blocks, penalties_of(blocks, covariates))
    return calibrated(blocks, y, e, covariates, probes_of(blocks, e, covariates, means)[1], dense=dense)[0]
