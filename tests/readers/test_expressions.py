"""The expressions of `derive` and `samples.where`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gxeflow.cohort.expressions import Expression
from gxeflow.cohort.variables import Variable
from gxeflow.errors import InputError

NA = np.nan
COLUMNS = {
    "x": Variable(np.array([1, 4, NA, 9])),
    "on drugs": Variable(np.array([0, 1, 1, NA])),
    "sex": Variable(np.array([0, 1, 0, NA]), ["female", "male"]),
}


def value_of(text, columns=COLUMNS):
    return Expression.of(text)(columns, 4)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("sqrt(x) + 15 * `on drugs`", [1, 17, NA, NA]),
        ("1 < x <= 4", [0, 1, NA, 0]),
        ("x > 5 or sex == 'female'", [1, 0, 1, 1]),
        ("x < 5 and sex != 'female'", [0, 1, 0, 0]),
        ("sex in ['male']", [0, 1, 0, NA]),
        ("0 if is_missing(x) else min(x, 5, 7)", [1, 4, 0, 5]),
        ("log2(x - 1) if x == 9 else NA", [NA, NA, NA, 3]),
        ("not x ** 2 > 2", [1, 0, NA, 0]),
    ],
)
def test_arithmetic_and_logic_spread_missing_values_as_r_does(text, wanted):
    np.testing.assert_array_equal(value_of(text).values, wanted)


def test_text_makes_categories():
    found = value_of("'young' if x < 3 else 'old'")
    assert [found.levels[int(at)] for at in found.values[[0, 1, 3]]] == ["young", "old", "old"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x.real", "more than arithmetic"),
        ("open('file')", "no function 'open'"),
        ("[one for one in x]", "more than arithmetic"),
        ("(lambda: 1)()", "no function"),
        ("x[0]", "more than arithmetic"),
        ("x ^ 2", r"`\*\*`"),
        ("x > 1 & x < 3", "`and`"),
        ("sex = 'male'", "write `==`"),
        ("sex == 'Male'", "its levels are 'female', 'male'"),
        ("sex + 1", "takes text"),
        ("x == NA", "is_missing"),
        ("x" + " + x" * 600, "characters"),
    ],
)
def test_anything_else_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        value_of(text)


def test_a_huge_power_is_only_not_finite():
    assert np.isinf(value_of("9 ** 9 ** 9 ** 9").values).all()


@given(
    st.recursive(
        st.sampled_from(["a", "b", "2", "0.5"]),
        lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner),
    )
)
def test_arithmetic_is_pythons(text):
    a, b = np.array([[1, -2, 3.5, 0], [2, 7, -1, 4]])
    np.testing.assert_allclose(
        value_of(text, {"a": Variable(a), "b": Variable(b)}).values, eval(text, {"a": a, "b": b})
    )
