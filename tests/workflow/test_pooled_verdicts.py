"""The verdicts that `gxeflow meta` can give from summary statistics."""

import numpy as np
import pandas as pd
from studies import Study

import gxeflow
from gxeflow.cli import main
from gxeflow.pooling import results
from gxeflow.wording import UNEXPLAINED_INTERACTIONS


def test_an_amplified_lead_does_not_hold_and_one_with_no_main_effect_does(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "write_report", lambda *_: None)
    settings = {"traits": ["trait1", "trait2"], "covariates": [], "analyses": ["scan"]}
    study = Study.simulated(tmp_path, samples=6000, variants=160, chromosomes=2, **settings)
    g = np.hstack([gxeflow.read_genotypes(tmp_path / f"chr{number}.bed").to_numpy() for number in (1, 2)])
    strongest, rng = np.nanstd(g[:, :80], 0).argmax(), np.random.default_rng(1)
    g = np.nan_to_num((g - np.nanmean(g, 0)) / np.nanstd(g, 0))
    hit, polygene, (e, noise) = g[:, strongest], 0.08 * g[:, 80:] @ rng.normal(size=80), rng.normal(size=(2, 6000))
    traits = {"trait1": (1 + 0.3 * e) * (0.5 * hit + polygene + noise), "trait2": 0.15 * hit * e + polygene + noise}
    study.edit_table(lambda frame: frame.assign(exposure=e, **traits))
    ids, folders = pd.read_csv(study.config["phenotypes"], sep="\t").IID, [tmp_path / "one", tmp_path / "other"]
    for folder, chosen in zip(folders, (ids[:3000], ids[3000:]), strict=True):
        chosen.to_csv(keep := folder.with_suffix(".txt"), index=False, header=False)
        study.set(output=folder, samples={"keep": str(keep)}).run_in_process()

    assert main(["meta", *map(str, folders), "--output", str(tmp_path / "pooled")]) == 0
    leads = pd.read_csv(tmp_path / "pooled/lead_variants.tsv", sep="\t").query("test == 'interaction'")
    assert leads.groupby("trait").verdict.agg(set).to_dict() == {"trait1": {"scale"}, "trait2": {"holds"}}

    with (folders[0] / "notes.tsv").open("a") as notes:
        notes.write(f"trait2\texposure\t{UNEXPLAINED_INTERACTIONS}\twarning\tscan\tall\n")
    pooled = gxeflow.meta(folders, tmp_path / "pooled")
    verdicts = pooled.lead_variants.query("test == 'interaction'").groupby("trait").verdict.agg(set)
    assert verdicts.to_dict() == {"trait1": {"scale"}, "trait2": {"cohort"}}
    assert f"{UNEXPLAINED_INTERACTIONS} (in one)" in set(pooled.notes.note)
