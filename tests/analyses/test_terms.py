"""Designs of named terms, beyond those that the analyses use."""

import cohorts
import numpy as np
import pytest
from cohorts import DEVICES

from gxeflow.analyses import ols
from gxeflow.analyses.regression import Design, Term
from gxeflow.files.hdf5 import read_arrays, write_arrays


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_a_stored_design_with_two_exposures_gives_dense_least_squares(device, tmp_path):
    rng = np.random.default_rng(0)
    g, age, diet = cohorts.genotypes(rng, 500, 20, missing=0), rng.normal(55, 8, 500), rng.gamma(2, size=500)
    y, order = cohorts.traits(rng, g, age), rng.permutation(500)
    fixed = np.column_stack([np.ones(500), age, diet])
    design = Design(
        terms=[Term("G"), Term("G×age", "age"), Term("G×diet", "diet")],
        order=order,
        genotypes="raw",
        exposures={"age": age[order], "diet": diet[order]},
        fixed=fixed[order],
        intercept=True,
        exposure_columns={"age": 1, "diet": 2},
    )
    write_arrays(tmp_path / "design.h5", design)
    fit = cohorts.fit(ols, read_arrays(tmp_path / "design.h5", Design), g, y, cohorts.small_tiles(device))
    expected = np.linalg.lstsq(np.hstack([fixed, g, g * age[:, None], g * diet[:, None]]), y)[0]
    assert list(fit.coefficients) == ["fixed", "G", "G×age", "G×diet"]
    np.testing.assert_allclose(np.vstack(list(fit.coefficients.values())), expected, rtol=0, atol=1e-7)
