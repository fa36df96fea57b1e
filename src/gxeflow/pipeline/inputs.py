"""The files that a config names, and their present state."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from gxeflow.analyses.kinship import TABLES, kinship_word
from gxeflow.config import Config, schema, score_files
from gxeflow.errors import InputError
from gxeflow.genotypes.formats import companion_files, find_files
from gxeflow.genotypes.regions import region_files
from gxeflow.pipeline.keys import UserFile, code_digest, digest
from gxeflow.threads import in_threads, planning_threads

READ_ONLY_BY = {"genes": {"scan", "sets"}, "annotations": {"partition"}, "sets": {"sets"}}


@dataclass(frozen=True)
class Inputs:
    """`companions` has every genotype file, with all that it is read from. Those of the scan and of the sets are
    empty unless they differ.

    `named` has the other files of each key that the schema gives a `format`, under the key's dotted name.
    """

    genotypes: list[Path]
    scanned: list[Path]
    of_sets: list[Path]
    sample_files: list[Path]
    companions: dict[Path, tuple[UserFile, ...]]
    tables: list[Path]
    kinship: list[Path]
    named: dict[str, tuple[UserFile, ...]]

    @classmethod
    def of(cls, config: Config) -> "Inputs":
        genotypes = find_files(config["genotypes"], "genotypes")
        same, analyses = {path.resolve(): path for path in genotypes}, set(config["analyses"])

        def own_files(section: str, *, is_read: bool) -> list[Path]:
            found = find_files(config[section]["genotypes"] or [] if is_read else [], f"{section}.genotypes")
            return [same.setdefault(path.resolve(), path) for path in found]

        of_sets = own_files("sets", is_read="sets" in analyses)
        scanned = own_files("scan", is_read=bool(analyses & {"scan", "scores"} or ("sets" in analyses and not of_sets)))
        sample_files = find_files(config["sample_file"] or [], "sample_file")
        files = {path: companion_files(path, sample_files) for path in (*genotypes, *scanned, *of_sets)}
        tables = find_files(config["phenotypes"], "phenotypes")
        listed = list(filter(None, config["samples"]["kinship"])) if kinship_word(config["samples"]) == TABLES else []
        kinship = find_files(listed, "samples.kinship")
        companions = dict(zip(files, in_threads(_dated, files.values(), planning_threads()), strict=True))
        unread = {key for key, readers in READ_ONLY_BY.items() if not analyses & readers}
        named = {
            key: tuple(map(UserFile.of, own)) for key, own in named_files(config) if key.partition(".")[0] not in unread
        }
        return cls(
            genotypes,
            scanned if scanned != genotypes else [],
            of_sets,
            sample_files,
            companions,
            tables,
            kinship,
            named,
        )

    @cached_property
    def states(self) -> list[UserFile]:
        """Every file that the study reads."""
        whole = map(UserFile.of, (*self.tables, *self.kinship))
        return [*whole, *chain(*self.named.values(), *self.companions.values())]


def description_key(files: tuple[UserFile, ...]) -> str:
    """Name the kept description of a genotype file and its companions."""
    return digest(code_digest(), files)


def _dated(files: list[Path]) -> tuple[UserFile, ...]:
    for path in (path for path in files if set("{}") & set(str(path))):
        raise InputError("its path may not contain braces, which Snakemake takes for wildcards", file=path)
    return tuple(UserFile.of(path, dated=True) for path in files)


def named_files(config: Config) -> Iterator[tuple[str, list[Path]]]:
    """Yield the files of each key that the schema gives a `format`, under the key's dotted name."""
    return _named(config, schema())


def _named(values: Mapping[str, Any], section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Path]]]:
    for name, rule in section["properties"].items():
        value = values[name]
        if "properties" in rule:
            yield from _named(value, rule, f"{prefix}{name}.")
        elif value and rule.get("format") == "regions":
            yield prefix + name, region_files(value)
        elif value and rule.get("format") == "scores":
            yield name, list(score_files(values).values())
        elif value and rule.get("format") == "path":
            names = value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else [value]
            yield prefix + name, [Path(one).expanduser() for one in names]
