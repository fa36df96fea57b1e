from dataclasses import fields

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gxeflow.genotypes import reader
from gxeflow.genotypes.moments import Moments


@pytest.mark.parametrize("rows", [[22, 0, 5, 6, 7, 13, 21], [4], [], range(23)])
@pytest.mark.parametrize("kind", ["calls", "compiled", "float32", "float64"])
def test_moments_are_those_of_the_chosen_samples(kind, rows, calls, r, tmp_path, stored, monkeypatch):
    monkeypatch.setattr(reader, "RUN_BYTES", 25)
    if kind == "compiled":
        monkeypatch.setattr(reader, "COMPILE_FROM_BYTES", 0)
    values = calls * {"float32": 2**-20, "float64": 1 / 7}.get(kind, 1)
    store = stored(r.save(tmp_path / "g.RData", g=r.matrix(values)))
    assert store.encoding == {"float32": 4, "float64": 8}.get(kind, 0)
    rows = np.array(rows, dtype=np.int64)
    found, expected = store.moments_of(rows), Moments.of_values(values[rows].T)
    assert {len(getattr(found, field.name)) for field in fields(Moments)} == {9}
    for name in ("n_samples", "count", "minimum", "maximum"):
        assert_array_equal(getattr(found, name), getattr(expected, name))
    assert_allclose([found.mean, found.variance], [expected.mean, expected.variance], atol=1e-14)


@pytest.mark.parametrize("rows", [[1, 1], [-1], [23]])
def test_rows_must_be_distinct_samples(rows, calls, write_bed, stored):
    with pytest.raises(ValueError, match="distinct"):
        stored(write_bed(calls)).moments_of(np.array(rows))
