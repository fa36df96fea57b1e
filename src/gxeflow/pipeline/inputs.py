"""The files that a config names, and the keys of their present state."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gxeflow.config import Config
from gxeflow.genotypes.formats import companion_files, find_files
from gxeflow.genotypes.regions import region_files
from gxeflow.genotypes.selection import selection_files
from gxeflow.pipeline.paths import genotype_key, key_of, table_key
from gxeflow.pipeline.plan import computes_kinship


@dataclass(frozen=True)
class Inputs:
    """`companions` has every genotype file, with all that it is read from. `scanned` is empty unless they differ."""

    genotypes: list[Path]
    scanned: list[Path]
    sample_files: list[Path]
    companions: dict[Path, list[Path]]
    tables: list[Path]
    kinship: list[Path]

    @classmethod
    def of(cls, config: Config) -> "Inputs":
        genotypes = find_files(config["genotypes"], "genotypes")
        patterns = config["scan"]["genotypes"] if "scan" in config["analyses"] else None
        same = {path.resolve(): path for path in genotypes}
        scanned = [same.get(path.resolve(), path) for path in find_files(patterns or [], "scan.genotypes")]
        sample_files = find_files(config["sample_file"] or [], "sample_file")
        companions = {path: companion_files(path, sample_files) for path in (*genotypes, *scanned)}
        tables = find_files(config["phenotypes"], "phenotypes")
        named = [] if computes_kinship(config) else list(filter(None, config["samples"]["kinship"] or []))
        kinship = find_files(named, "samples.kinship")
        return cls(genotypes, scanned * (scanned != genotypes), sample_files, companions, tables, kinship)

    def lists(self, config: Config) -> list[Path]:
        """All that is read whole."""
        named = [
            config["variants"],
            genes_file(config),
            config["samples"]["keep"],
            config["samples"]["drop"],
            *self.kinship,
        ]
        lists = [Path(name).expanduser() for name in named if name]
        return [*self.tables, *lists, *selection_files(config["qc"]), *annotation_files(config)]

    def keys(self, config: Config) -> tuple[list[str], list[str]]:
        return list(map(genotype_key, self.companions.values())), list(map(table_key, self.lists(config)))


def genes_file(config: Config) -> Path | None:
    return Path(config["genes"]).expanduser() if config["genes"] and "scan" in config["analyses"] else None


def annotation_files(config: Config) -> list[Path]:
    return [Path(name).expanduser() for name in config["annotations"].values() if "partition" in config["analyses"]]


def annotations_key(config: Config) -> str:
    """Their names are only labels, and no part of it."""
    return key_of([(path.suffixes, table_key(path)) for path in annotation_files(config)])


def regions_key(qc: Mapping[str, Any]) -> str:
    return key_of(qc["regions"], list(map(table_key, region_files(qc["regions"]))))


def selection_key(qc: Mapping[str, Any]) -> str | None:
    settings = [qc["keep"], qc["drop"], qc["regions"]]
    return key_of(settings, list(map(table_key, selection_files(qc)))) if any(settings) else None


def store_key(files: list[Path], n_samples: int, qc: Mapping[str, Any], *, in_place: bool, by_region: bool) -> str:
    """An index has another key than the copy that the first release made of the same file."""
    return key_of(genotype_key(files), n_samples, *["index"] * in_place, *([regions_key(qc)] if by_region else []))
