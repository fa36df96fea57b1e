"""What a study of many samples prints, and how it follows up a disease's leads."""

import gzip

import numpy as np
import pandas as pd
from studies import Study

import gxeflow
from gxeflow.analyses.scan.cost import COARSE_FROM_SAMPLES
from gxeflow.analyses.scan.families import logistic_strata


def test_only_possible_leads_are_printed_with_seven_digits(tmp_path):
    study = Study.simulated(tmp_path, samples=COARSE_FROM_SAMPLES, variants=150, n_traits=1, analyses=["scan"])

    def printed():
        with gzip.open(study.run_in_process().output / "scan/trait1.exposure.tsv.gz") as file:
            return pd.read_csv(file, sep="\t", dtype=str)

    rough = printed()
    study.set(scan={"lead_p": 1})
    exact, is_short = printed(), rough.p_value.str.index("e") < len("1.234567")
    assert study.done["scan"] == 1 and (exact.p_value.str.index("e") == len("1.234567")).all()
    assert is_short.any() and rough[~is_short].beta.equals(exact[~is_short].beta)
    assert (exact.p_value[is_short].astype(float) > 1e-4).all() and (exact.p_joint[is_short].astype(float) > 5e-8).all()
    assert rough.effect_allele_frequency.equals(exact.effect_allele_frequency)
    z = [own.beta.astype(float) / own.standard_error.astype(float) for own in (rough, exact)]
    np.testing.assert_allclose(*z, rtol=0, atol=0.005)
    effects = pd.read_csv(study.output / "lead_effects.tsv", sep="\t", dtype=str)
    assert (effects.p_value.str.index("e") == len("1.234567")).all()
    assert len(effects) and all(float(f"{float(one):.7g}") == float(one) for one in effects.beta)


def test_a_diseases_leads_have_the_same_strata_by_quick_steps_as_by_newtons(monkeypatch):
    rng = np.random.default_rng(0)
    g, (e, age, noise) = rng.binomial(2, [0.3, 0.4, 0.02], (6000, 3)), rng.standard_normal((3, 6000))
    y, by_newton = 1 * (g @ [0.1, 0.05, 2] + 0.3 * e + 0.2 * age + noise > 1), []
    fit = logistic_strata.LogisticStrata._fitted_by_newton
    monkeypatch.setattr(
        logistic_strata.LogisticStrata, "_fitted_by_newton", lambda *call: by_newton.append(1) or fit(*call)
    )
    quick = gxeflow.scan(g, y, e, age, lead_p=1, clump_r2=0).lead_effects
    assert len(by_newton) == 1  # the variant with the large effect
    monkeypatch.setattr(logistic_strata, "QUICK_STEPS", 0)
    pd.testing.assert_frame_equal(quick, gxeflow.scan(g, y, e, age, lead_p=1, clump_r2=0).lead_effects, rtol=1e-6)
