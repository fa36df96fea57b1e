"""How Snakemake was started. The Snakefile needs this before Snakemake tells it."""

import sys
import traceback
from argparse import Namespace
from dataclasses import dataclass
from typing import Any

LISTING_OPTIONS = ("lint", "list_rules", "list_target_rules", "unlock")
DRY_OPTIONS = ("dryrun", "dag", "rulegraph", "filegraph", "summary")
ENVIRONMENT_OPTIONS = ("conda_create_envs_only", "list_conda_envs", "conda_cleanup_envs")


@dataclass(frozen=True)
class Invocation:
    on_cluster: bool = False
    dry_run: bool = False
    needs_plan: bool = True
    environments_only: bool = False

    @classmethod
    def of(cls, workflow: Any) -> "Invocation":
        options = _command_line_options()
        if options is None or not workflow.is_main_process:
            return cls()
        return cls(
            on_cluster=options.executor not in (None, "local", "dryrun", "touch"),
            dry_run=any(getattr(options, name) for name in (*DRY_OPTIONS, *ENVIRONMENT_OPTIONS)),
            environments_only=any(getattr(options, name) for name in ENVIRONMENT_OPTIONS),
            needs_plan=not any(getattr(options, name) for name in LISTING_OPTIONS),
        )


def _command_line_options() -> Namespace | None:
    """Borrowed from Snakemake's own frame: parsing them again fails once `--directory` has taken effect."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == "snakemake.cli" and isinstance(frame.f_locals.get("args"), Namespace):
            return frame.f_locals["args"]
    return None
