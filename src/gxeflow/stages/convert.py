"""A genotype file to a store."""

from gxeflow.errors import InputError
from gxeflow.io import convert as conversion
from gxeflow.planning.inputs import genotype_key
from gxeflow.planning.keys import key_of
from gxeflow.planning.plan import Plan


def convert(plan: Plan, store: str) -> None:
    source, target = plan.sources[store], plan.paths.store(store)
    conversion.convert(source.path, target, n_samples=source.n_samples)
    if key_of(genotype_key(source.path), source.n_samples) != store:
        target.unlink()
        raise InputError("changed after the run began; start the run again", file=source.path)
