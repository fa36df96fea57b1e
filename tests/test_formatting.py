"""The compiled writer of lines, against Python's own formatting."""

from decimal import Decimal

import numpy as np
import pytest

from gxeflow.files import formatting
from gxeflow.files.formatting import Numbers, Texts, format_lines


@pytest.fixture(params=[0, np.inf], ids=["compiled", "interpreted"])
def lines(request, monkeypatch):
    monkeypatch.setattr(formatting, "COMPILE_FROM_FIELDS", request.param)
    return lambda fields, chosen: format_lines(fields, np.array(chosen, bool)).tobytes().decode().splitlines()


def test_numbers_have_seven_digits(lines):
    rng = np.random.default_rng(0)
    edges = [0, 1, 0.5, 1e-4, 9.9999996e-5, 9999999.6, 999999.96, 1e7, 325992, 1e-310, 1.7e308, np.inf, -np.inf]
    values = np.concatenate([edges, rng.standard_normal(3000) * 10.0 ** rng.integers(-12, 12, 3000)])
    assert lines([values], [True] * len(values)) == [f"{value:.7g}" for value in values]


def test_p_values_may_be_smaller_than_any_float(lines):
    logs = np.concatenate([[0, -1e-12, np.log(0.01), -5000], -np.random.default_rng(1).exponential(20, 500)])
    for text, log in zip(lines([Numbers(logs, are_log_p=True)], [True] * len(logs)), logs, strict=True):
        assert Decimal(text) == Decimal(f"{Decimal(log).exp():.6e}")


def test_texts_stand_between_the_numbers_of_the_chosen_rows(lines):
    fields = [
        Texts.of(["rs1", "passed over", "α%s"]),
        np.array([1.5, 2, np.nan]),
        "all",
        Numbers(np.full(3, np.nan), are_log_p=True),
    ]
    assert lines(fields, [True, False, True]) == ["rs1\t1.5\tall\t#NA", "α%s\t#NA\tall\t#NA"]
    assert lines(fields[:1], [True, False, True]) == ["rs1", "α%s"]


def test_each_row_may_have_its_own_digits(lines):
    values, digits = np.array([0.123456789, 99996.0, 1234.5678, 2.5e-7]), np.array([4, 4, 6, 5])
    assert lines([Numbers(values, digits)], [True] * 4) == [
        f"{one:.{n}g}" for one, n in zip(values, digits, strict=True)
    ]
    assert lines([Numbers(np.log([0.123456789, 0.99999]), 4, are_log_p=True)], [True] * 2) == ["1.235e-01", "1.000e+00"]
