"""`gxeflow simulate`"""

from argparse import Namespace

from gxeflow.simulation.files import write_cohort
from gxeflow.simulation.settings import Settings


def main(options: Namespace) -> None:
    names = ("samples", "variants", "traits", "chromosomes", "seed", "missing", "scenario")
    config = write_cohort(options.folder, Settings(**{name: getattr(options, name) for name in names}))
    print(f"Wrote {config}; the true values are in {config.with_name('truth.tsv')}")
