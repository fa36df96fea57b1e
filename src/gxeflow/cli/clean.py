"""`gxeflow clean`"""

from argparse import Namespace

from gxeflow.cli.sizes import show_bytes
from gxeflow.config import read_config
from gxeflow.launch.guard import exclusive
from gxeflow.planning.leftovers import leftovers
from gxeflow.planning.loading import current_plan


def main(options: Namespace) -> None:
    plan = current_plan(read_config(options.config), on_cluster=False)
    with exclusive(plan.paths):
        files = leftovers(plan, matrices=options.matrices)
        size = sum(file.stat().st_size for file in files)
        for file in () if options.dry_run else files:
            file.unlink()
    print(f"{'Would delete' if options.dry_run else 'Deleted'} {len(files):,} file(s), {show_bytes(size)}")
