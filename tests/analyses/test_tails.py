import math

import mpmath
import pytest

from gxeflow.analyses.statistics import log_f_tail, log_normal_tail
from gxeflow.files.tsv import p_value_text


def test_normal_tails_stay_finite_and_ordered():
    expected = [float(mpmath.log(mpmath.ncdf(-z))) for z in (9, 40, 60)]
    assert [log_normal_tail(z) for z in (9, 40, 60)] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(("statistic", "df_model", "df_error"), [(1.2, 30, 500), (3600, 1, 5000), (9, 500, 4000)])
def test_f_tails(statistic, df_model, df_error):
    with mpmath.workdps(60):
        x = mpmath.mpf(df_error) / (df_error + df_model * statistic)
        expected = mpmath.log(mpmath.betainc(df_error / 2, df_model / 2, 0, x, regularized=True))
    assert log_f_tail(statistic, df_model, df_error) == pytest.approx(float(expected), rel=1e-10)


def test_a_tiny_p_value_is_not_written_as_zero():
    assert p_value_text(math.log(2.5) - 800 * math.log(10)) == "2.5000000000e-800"
    assert p_value_text(math.nan) == "NA"
