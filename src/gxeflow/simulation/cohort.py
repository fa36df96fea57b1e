"""A simulated cohort, as PLINK files, a table and a config. Each haplotype is a mosaic of a few founders."""

import logging
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from gxeflow.analyses.statistics import standardise
from gxeflow.arrays import Flags, Floats, Integers, length, spans
from gxeflow.errors import InputError
from gxeflow.files.atomic import atomic_path, write_text
from gxeflow.progress import Progress
from gxeflow.simulation import examples, planting, plink
from gxeflow.simulation.scenarios import SCENARIOS, Scenario, Settings

log = logging.getLogger(__name__)

SEGMENT = 800  # variants with a random stream of their own, so that the number of cores does not change the result
SMALLEST_SHARED_WORK = 5e8
MOST_CAUSAL = 2000
HIT_PLACE = 209  # on the first chromosome, within the enriched annotation
ANNOTATIONS = {"enriched": "enriched.bed", "ordinary": "ordinary.txt"}
TRUTH_HEADER = "trait\texposure\tcomponent\tvalue\n"
KINSHIP_TABLE = "relatives.kin0"
SPACING, STRETCH = 2500, 20  # base pairs between variants, and the variants in a region of an annotation


FOUNDERS = 256
SWITCH_RATE = 0.004
MUTATION_RATE = 0.002
NEIGHBOUR_CORRELATION = 0.9
DRIFT = 0.5


G_SHARE = 0.2
GXE_SHARE = 0.1
E_SHARE = 0.02
ANCESTRY_BY_EXPOSURE_SHARE = 0.05
EXPOSED_SHARE = 0.1


def write_cohort(folder: Path, settings: Settings) -> Path:
    """Write a simulated cohort to `folder`, and return the path of its config."""
    folder, n, scenario = folder.absolute(), settings.samples, SCENARIOS[settings.scenario]
    settings = replace(settings, variants=max(settings.variants, int(scenario.fewest_variants * n)))
    sizes = [len(part) for part in np.array_split(np.arange(settings.variants), settings.chromosomes) if len(part)]
    beds = [folder / f"chr{number}.bed" for number in range(1, len(sizes) + 1)]
    config_path, table, truth_path = (folder / name for name in ("config.yaml", "traits.tsv", "truth.tsv"))
    files = [config_path, table, *(bed.with_suffix(suffix) for bed in beds for suffix in (".bed", ".bim", ".fam"))]
    if scenario.enrichment != 1:
        files += [folder / name for name in ANNOTATIONS.values()]
    if scenario.related:
        files.append(folder / KINSHIP_TABLE)
    files += [folder / name for name in planting.FILES.get(scenario.planted or "", ())]
    files += [folder / name for name in examples.FILES if scenario.has_examples]
    is_simulation = truth_path.is_file() and truth_path.read_bytes()[: len(TRUTH_HEADER)] in (
        b"",
        TRUTH_HEADER.encode(),
    )
    for path in (path for path in (*files, truth_path) if path.exists() and not is_simulation):
        raise InputError("exists and is not from a simulation; choose another folder", file=path)
    write_text(truth_path, "")

    ids = [f"S{number:07d}" for number in range(1, n + 1)]
    scores, hit, hit_name, weights = np.zeros((2, settings.traits, n)), None, "", dict[str, float]()
    progress = Progress(log, "Simulating", "variants", settings.variants)
    effects = np.random.default_rng([settings.seed, 0, 1])
    with _workers(settings) as pool:
        for number, (bed, size) in enumerate(zip(beds, sizes, strict=True), 1):
            names = [f"sim{number}_{index}" for index in range(1, size + 1)]
            plink.write_lists(bed, ids, ((number, name, SPACING * index) for index, name in enumerate(names, 1)))
            with atomic_path(bed) as target:
                target.write_bytes(plink.MAGIC)
                segments = spans(size, SEGMENT)
                written = pool.map(partial(_write_segment, target, settings, number), segments)
                for segment, causal in zip(segments, written, strict=True):
                    places = segment.start + np.fromiter(causal, np.int64)
                    sizes_of_gxe = np.where(is_enriched(places), np.sqrt(scenario.enrichment), 1)
                    of_first = _add_effects(scores, list(causal.values()), sizes_of_gxe, effects)
                    weights |= zip((names[place] for place in places), of_first, strict=True)
                    progress.advance(length(segment))
                    if hit is None and causal:
                        nearest = min(causal, key=lambda place: abs(place - HIT_PLACE))
                        hit, hit_name = causal[nearest].astype(float), names[segment.start + nearest]
    if scenario.hit and hit is not None:
        others = np.array(list(map(standardise, scores[1])))
        scores[1] = np.sqrt(1 - scenario.hit) * others + np.sqrt(scenario.hit) * standardise(hit)

    found = simulate_phenotypes(np.random.default_rng([settings.seed, 0]), scores, scenario)
    further: dict[str, Any] = {}
    if hit is not None and (scenario.planted or scenario.has_examples):
        causes = planting.Causal(hit_name, hit, weights, standardise(scores[0, 0]))
        where = folder, ids, np.random.default_rng([settings.seed, 0, 2])
        if scenario.planted:
            planted = planting.plant(scenario.planted, found.traits["trait1"], found.others["exposure"], causes, *where)
            found.traits["trait1"], found.others["exposure"], further, truth = planted
            found.truth["trait1"] |= truth
        else:
            found.others.update(examples.add_examples(list(found.traits.values()), found.others, causes, *where))
    columns = found.traits | found.others
    pattern = "\t".join(["%s", *["%.9g"] * len(columns)]) + "\n"
    rows = (pattern % (name, *row.tolist()) for name, row in zip(ids, np.array(list(columns.values())).T, strict=True))
    write_text(table, "\t".join(["IID", *columns]) + "\n" + "".join(rows).replace("\tnan", "\tNA"))
    lines = (f"{trait}\texposure\t{name}\t{share}\n" for trait, of in found.truth.items() for name, share in of.items())
    write_text(truth_path, TRUTH_HEADER + "".join(lines))
    informative = n * (EXPOSED_SHARE if scenario.exposure == "rare" else 0.25) / scenario.populations
    config = {
        "genotypes": list(map(str, beds)),
        "phenotypes": str(table),
        "traits": list(found.traits),
        "exposures": ["exposure"],
        "covariates": ["age", "sex"],
        "analyses": ["robust", "scan"],
        "block_size": max(1, min(25_000, int(informative / 2))),
        "output": str(folder / "results"),
    }
    if scenario.populations > 1:
        config["ancestry"] = {"components": scenario.populations - 1, "clusters": scenario.populations}
    if scenario.enrichment != 1:
        config |= {"analyses": ["robust", "partition", "scan"], "annotations": _write_annotations(folder, sizes)}
    if scenario.related:
        pairs = (f"{ids[parent]}\t{ids[parent + 1]}\t0.25\n" for parent in range(0, 2 * count_pairs(n, scenario), 2))
        write_text(folder / KINSHIP_TABLE, "IID1\tIID2\tKINSHIP\n" + "".join(pairs))
        config["samples"] = {"kinship": str(folder / KINSHIP_TABLE), "relatives": "keep"}
    if scenario.proxy:
        config |= {"exposures": ["exposure", "proxy"], "analyses": ["robust", "joint", "scan"]}
        config["scan"] = {"adjust_exposures": True}
    if scenario.enrichment != 1 or scenario.proxy:
        del config["block_size"]  # their jackknives need the many small blocks that they choose
    if scenario.unobserved:
        config["robust"] = {"missing": "shared"}
    write_text(config_path, yaml.safe_dump(config | further, sort_keys=False, allow_unicode=True, width=10_000))
    return config_path


def _workers(settings: Settings) -> Executor:
    if settings.samples * settings.variants < SMALLEST_SHARED_WORK:
        return ThreadPoolExecutor(1)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"))


def _write_segment(bed: Path, settings: Settings, chromosome: int, segment: slice) -> dict[int, NDArray[np.uint8]]:
    """Write a segment's genotypes, and return the allele counts of its causal variants, by their places in it."""
    rng, n = np.random.default_rng([settings.seed, chromosome, segment.start]), settings.samples
    row_bytes, causal, row = -(-n // 4), {}, b""
    with bed.open("r+b") as file:
        file.seek(len(plink.MAGIC) + segment.start * row_bytes)
        scenario = SCENARIOS[settings.scenario]
        populations, n_pairs = populations_of(n, scenario), count_pairs(n, scenario)
        for place, counts in enumerate(mosaic_counts(rng, populations, length(segment), n_pairs)):
            if not row or rng.random() >= settings.redundant:
                row = plink.packed(counts, some_of(rng, n, settings.missing))
                if rng.random() < MOST_CAUSAL / settings.variants:
                    causal[place] = counts
            file.write(row)
    return causal


def _add_effects(
    scores: Floats, causal: list[NDArray[np.uint8]], sizes_of_gxe: Floats, rng: np.random.Generator
) -> list[float]:
    """Add the variants' effects to the scores, and give their main effects on the first trait."""
    rows, of_first = scores.reshape(-1, scores.shape[2]), list[float]()
    for part in spans(len(causal), 128):
        values = np.array(causal[part], dtype=float)
        weights = rng.standard_normal((len(rows), len(values))) / np.maximum(values.std(1), 1e-3)
        weights[scores.shape[1] :] *= sizes_of_gxe[part]
        for samples in spans(rows.shape[1], 4096):
            rows[:, samples] += weights @ values[:, samples]
        of_first += weights[0].tolist()
    return of_first


def mosaic_counts(
    rng: np.random.Generator, population: NDArray[np.int64], n_variants: int, n_pairs: int = 0
) -> Iterator[NDArray[np.uint8]]:
    """Yield each variant's allele counts. Populations, numbered from 0, share the founders out among them.

    The first samples are in pairs that have one haplotype in common.
    """
    n_samples, n_populations = len(population), int(population.max()) + 1
    n_haplotypes, own = 2 * n_samples, FOUNDERS // n_populations
    first, founders_population = np.tile(population * own, 2), np.arange(FOUNDERS) // own % n_populations
    copied, liability = first + rng.integers(own, size=n_haplotypes), rng.standard_normal(FOUNDERS)
    for _ in range(n_variants):
        fresh = np.sqrt(1 - NEIGHBOUR_CORRELATION**2) * rng.standard_normal(FOUNDERS)
        liability = NEIGHBOUR_CORRELATION * liability + fresh
        drifted = liability
        if n_populations > 1:
            drifted = liability + DRIFT * rng.standard_normal(n_populations)[founders_population]
        carriers = drifted <= np.sort(drifted)[int(FOUNDERS * rng.uniform(0.05, 0.5))]
        switching = some_of(rng, n_haplotypes, SWITCH_RATE)
        copied[switching] = first[switching] + rng.integers(own, size=len(switching))
        alleles = carriers.view(np.uint8).take(copied)
        alleles[some_of(rng, n_haplotypes, MUTATION_RATE)] ^= 1
        alleles[1 : 2 * n_pairs : 2] = alleles[: 2 * n_pairs : 2]
        yield alleles[:n_samples] + alleles[n_samples:]


def count_pairs(n_samples: int, scenario: Scenario) -> int:
    return int(n_samples * scenario.related / 2)


def is_enriched(places: Integers) -> Flags:
    """Which variants lie in the enriched annotation: a fifth of a chromosome's, in stretches."""
    return places // STRETCH % 5 == 0


def _write_annotations(folder: Path, sizes: list[int]) -> dict[str, str]:
    """Write a BED file of where G×E is planted, and a list of every fourth variant, which is nothing special."""
    regions, names = [], []
    for number, size in enumerate(sizes, 1):
        starts = np.flatnonzero(is_enriched(np.arange(size)))[::STRETCH].tolist()
        regions += [f"chr{number}\t{SPACING * start}\t{SPACING * (start + STRETCH)}\n" for start in starts]
        names += [f"sim{number}_{index}\n" for index in range(1, size + 1, 4)]
    paths = {name: folder / file for name, file in ANNOTATIONS.items()}
    for path, lines in zip(paths.values(), (regions, names), strict=True):
        write_text(path, "".join(lines))
    return {name: str(path) for name, path in paths.items()}


def some_of(rng: np.random.Generator, total: int, share: float) -> NDArray[np.int64]:
    return rng.integers(total, size=rng.binomial(total, share))


@dataclass(frozen=True)
class Phenotypes:
    """Simulated traits, with the other columns of their table.

    `truth` has each trait's shares of the variance that is left beside the covariates and ancestry.
    """

    traits: dict[str, Floats]
    others: dict[str, Floats]
    truth: dict[str, dict[str, float]]


def populations_of(n_samples: int, scenario: Scenario) -> Integers:
    return np.arange(n_samples) % scenario.populations


def simulate_phenotypes(rng: np.random.Generator, scores: Floats, scenario: Scenario) -> Phenotypes:
    """Simulate the traits, the exposure and the covariates.

    `scores` is [2, traits, samples]: the genetic values that act alone, and those that act with the exposure.
    """
    n = scores.shape[2]
    exposure, population = _exposure(rng, n, scenario), populations_of(n, scenario)
    e, spread = standardise(exposure), np.ones(n)
    if scenario.uneven_noise:
        spread = np.sqrt(1 + (exposure if scenario.exposure == "rare" else e**2))
    traits, truth = {}, {}
    for index in range(scores.shape[1]):
        main, modifier = (_within(score, population) for score in scores[:, index])
        shares = {"G": G_SHARE, "GxE": GXE_SHARE if scenario.interaction and index % 2 == 0 else 0.0, "E": E_SHARE}
        parts = [(shares["G"], main), (shares["GxE"], modifier * e), (shares["E"], e)]
        if scenario.populations > 1:
            parts.append(
                (ANCESTRY_BY_EXPOSURE_SHARE, standardise(rng.standard_normal(scenario.populations)[population]) * e)
            )
        parts.append((1 - sum(share for share, _ in parts), spread * rng.standard_normal((n,))))
        trait = np.sum([np.sqrt(share) * standardise(part) for share, part in parts], axis=0) + 0.3 * population
        if scenario.skewed_trait and index == 1:  # a soft floor, which hides the variants' effects at a low exposure
            trait = np.logaddexp(0, 2 * trait + 3 * e)
        traits[f"trait{index + 1}"], truth[f"trait{index + 1}"] = trait, shares
    others: dict[str, Any] = {
        "exposure": exposure,
        "smoker": rng.random((n,)) < 0.3,
        "age": rng.integers(40, 70, n),
        "sex": rng.integers(1, 3, n),
    }
    if scenario.proxy:
        others["proxy"] = scenario.proxy * e + np.sqrt(1 - scenario.proxy**2) * rng.standard_normal(n)
    if scenario.populations > 1:
        others["population"] = population + 1
    if scenario.unobserved:
        # The exposed and the old are missing more often, so complete cases are not a random sample.
        leaning = 0.5 * e + 0.5 * standardise(others["age"].astype(float))
        for trait in traits.values():
            reluctance = leaning + rng.logistic(size=n)
            trait[reluctance > np.quantile(reluctance, 1 - scenario.unobserved)] = np.nan
    return Phenotypes(traits, {name: values.astype(float) for name, values in others.items()}, truth)


def _exposure(rng: np.random.Generator, n: int, scenario: Scenario) -> Floats:
    draws = rng.standard_normal((n,))
    if scenario.exposure == "rare":
        return (draws > np.quantile(draws, 1 - EXPOSED_SHARE)).astype(float)
    return np.exp(0.75 * draws) if scenario.exposure == "skewed" else draws


def _within(score: Floats, population: Integers) -> Floats:
    return score - (np.bincount(population, score) / np.bincount(population))[population]
