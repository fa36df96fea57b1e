"""A study of arrays, planned as the workflow plans one of files."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from gxeflow.api.genotypes import HeldGenotypes
from gxeflow.api.tables import Table, population_of
from gxeflow.config import Config, validate_config
from gxeflow.errors import InputError
from gxeflow.model.analysis import Context
from gxeflow.model.arrays import Floats
from gxeflow.model.registry import VARIANCE_ANALYSES
from gxeflow.planning.batches import add_analyses
from gxeflow.planning.codings import doubtful_codings
from gxeflow.planning.hardware import choose_hardware, require_local_cards
from gxeflow.planning.plan import Block, Plan
from gxeflow.planning.schedule import Schedule
from gxeflow.planning.study_data import context_of, restricted
from gxeflow.report.rows import COLUMNS
from gxeflow.report.tsv import Row
from gxeflow.stages.linkage import border_warning
from gxeflow.stages.table_rows import Tables, add_pairs, finish

# The arguments that have another name than their keys in a config.
ARGUMENTS = {"qc.missing": "max_missing"}


def plan_for(n_samples: int, settings: Mapping[str, Any]) -> Plan:
    """An empty plan. `settings` are checked as a config is."""
    names = dict.fromkeys(("genotypes", "phenotypes", "traits", "exposures"), "arrays") | {"analyses": "scan"}
    try:
        config: Config = validate_config(names | _plain(settings))
    except InputError as error:
        key = str(error.place).removeprefix("key ").strip("`")
        raise InputError(error.cause, file=ARGUMENTS.get(key, key.rpartition(".")[2])) from None
    if config["device"] == "cuda":
        require_local_cards()
    hardware = choose_hardware(config, on_cluster=False)
    return Plan("arrays", config, hardware, n_samples, {}, {}, {}, {}, [], [], None, {}, None)


class ArrayStudy:
    """`variants` has those of each of the schedule's blocks, and `tables` the rows found so far."""

    def __init__(
        self, genotypes: HeldGenotypes, columns: Mapping[str, Table | None], settings: Mapping[str, Any]
    ) -> None:
        doubts: list[str] = []
        self._population, names = population_of(columns, genotypes.samples, doubts)
        doubts += doubtful_codings(self._population, names["traits"])
        self.genotypes, self.plan = genotypes, plan_for(genotypes.n_samples, {**settings, **names})
        self.sample_sets = add_analyses(self.plan, self._population, {})
        cut = {str(number): block for number, block in enumerate(genotypes.blocks(self.plan.config), 1)}
        self.variants = {key: variants for key, (_, variants) in cut.items()}
        blocks = {key: Block(chromosome, len(variants), [], 8) for key, (chromosome, variants) in cut.items()}
        self.schedule = Schedule(self.plan, blocks, blocks)
        if set(self.plan.config["analyses"]) & set(VARIANCE_ANALYSES):
            borders = [genotypes.linkage_across(a[1], b[1]) for a, b in pairwise(cut.values()) if a[0] == b[0]]
            doubts += filter(None, [border_warning(self.plan, borders, sum(map(len, self.variants.values())))])
        self.plan.notes.extend(doubts)
        self.tables: Tables = {name: [] for name in COLUMNS}
        add_pairs(self.plan, self.tables)

    def context(self, sample_set: str, exposure: str) -> Context:
        return context_of(self._population.columns, self.sample_sets[sample_set], exposure, self.plan.covariates)

    def traits(self, sample_set: str, names: Sequence[str]) -> Floats:
        members = self.sample_sets[sample_set]
        return np.column_stack([restricted(self._population.columns[name], members).values for name in names])

    def frames(self, *names: str, has_results: bool) -> list[pd.DataFrame]:
        """The finished tables. Whatever is missing or doubtful is also raised or warned of, lest it go unread."""
        finish(self.plan, self.tables)
        reasons = list(dict.fromkeys(row["reason"] for row in self.tables["missing"]))
        if not has_results:
            raise InputError("\n".join(reasons))
        doubts = dict.fromkeys(row["note"] for row in self.tables["notes"] if row["level"] == "warning")
        for message in (*reasons, *doubts):
            warnings.warn(message, stacklevel=4)
        return [_frame(self.tables[name], COLUMNS[name]) for name in names]


def _frame(rows: Iterable[Row], columns: Sequence[str]) -> pd.DataFrame:
    frame = pd.DataFrame(list(rows), columns=list(columns))
    return frame.astype({name: float for name in columns if name.endswith("p_value")})


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
