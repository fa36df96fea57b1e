"""The files that a config names, and the keys of their present state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from gxeflow.config import Config
from gxeflow.errors import InputError
from gxeflow.files.records import read_record, stored_as, write_record
from gxeflow.genotypes.formats import companion_files, find_files
from gxeflow.genotypes.regions import region_files
from gxeflow.genotypes.selection import selection_files
from gxeflow.pipeline.paths import Paths, key_of, table_key
from gxeflow.pipeline.plan import computes_kinship
from gxeflow.threads import in_threads, planning_threads

HASHED_UP_TO_BYTES = 1 << 26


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

    def everything(self, config: Config) -> list[Path]:
        return [*self.lists(config), *chain.from_iterable(self.companions.values())]

    def genotype_keys(self, paths: Paths) -> dict[Path, str]:
        keys = in_threads(lambda files: genotype_key(files, paths), self.companions.values(), planning_threads())
        return dict(zip(self.companions, keys, strict=True))


@stored_as("FirstContents")
@dataclass(frozen=True)
class FirstContents:
    key: str


def genotype_key(files: Sequence[Path], paths: Paths) -> str:
    """Of a genotype file and its companions: by size and time, as reading terabytes would cost more than the study.

    Small files are hashed too. Their hashes join the key only once they differ from those first seen, so that the
    keys of format version 1, which had none, stay valid.
    """
    for path in (path for path in files if set("{}") & set(str(path))):
        raise InputError("its path may not contain braces, which Snakemake takes for wildcards", file=path)
    states = {file: file.stat() for file in files}
    key = key_of([(str(file), state.st_size, state.st_mtime_ns) for file, state in states.items()])
    contents = key_of([table_key(file) for file, state in states.items() if state.st_size <= HASHED_UP_TO_BYTES])
    if not (first := paths.first_contents(key)).exists():
        write_record(first, FirstContents(contents))
    return key if read_record(first, FirstContents).key == contents else key_of(key, contents)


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


def store_key(
    genotypes: str, n_samples: int, qc: Mapping[str, Any], autosomes: int | None, *, in_place: bool, by_region: bool
) -> str:
    """From a `genotype_key`. An index, or a file of another species, has another key than format version 1 gave it."""
    regions = [regions_key(qc)] if by_region else []
    return key_of(genotypes, n_samples, *["index"] * in_place, *regions, *filter(None, [autosomes]))
