"""The short subcommands. Each imports what it needs when it runs, since a job must start before NumPy has."""

import gc
import os
import shlex
import sys
from argparse import Namespace
from io import TextIOWrapper

LABEL_WIDTH = 24


def init(options: Namespace) -> None:
    from gxeflow.bundle import PROFILES
    from gxeflow.config import commented_config
    from gxeflow.errors import InputError
    from gxeflow.files.atomic import write_text

    config, profile = options.folder / "config.yaml", options.folder / "slurm" / "config.yaml"
    if config.exists():
        raise InputError("exists already, and was left as it is; choose another folder", file=config)
    write_text(config, commented_config())
    if not profile.exists():
        write_text(profile, (PROFILES / "slurm" / "config.yaml").read_text(encoding="utf-8"))
    print(f"Wrote {config}; the Slurm profile is {profile}. Name your files and columns in the config, and then:\n")
    commands = [f"cd {shlex.quote(str(options.folder))}"] if options.folder.parts else []
    commands += ["gxeflow check config.yaml", "gxeflow run config.yaml    # on a cluster, add --profile slurm"]
    print(*(f"  {command}" for command in commands), sep="\n")


def meta(options: Namespace) -> None:
    from gxeflow.pooling.results import meta

    names: tuple[str, ...] = ("lead_p", "clump_kb", "genes", "same_strand", "same_units", "autosomes")
    names += ("same_model", "distinct_samples", "genomic_control")
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    found = meta(options.results, options.output, **given)
    for row in found.notes[found.notes.level == "warning"].fillna("").drop_duplicates("note").itertuples():
        pair = f"{row.trait!s} × {row.exposure!s}: " if row.trait else ""
        print(f"gxeflow: warning: {pair}{row.note!s}", file=sys.stderr)
    print(*found.findings, "", f"gxeflow: open {(found.output / 'report.html').resolve()}", sep="\n")


def export(options: Namespace) -> None:
    from gxeflow.pooling.gem import export
    from gxeflow.wording import counted

    written = export(options.results, options.output, format=options.format, variants=options.variants)
    print(f"Wrote {counted(len(written), 'file')} to {options.output}")


def clean(options: Namespace) -> None:
    from humanize import naturalsize

    from gxeflow.config import read_config
    from gxeflow.pipeline.earlier_folders import adopt_stores
    from gxeflow.pipeline.leftovers import delete, leftovers, size_of
    from gxeflow.pipeline.loading import current_plan
    from gxeflow.pipeline.output_folder import exclusive

    plan = current_plan(read_config(options.config), on_cluster=False)
    with exclusive(plan.paths):
        adopt_stores(plan.paths, (source.convert for source in plan.sources.values()), plan.autosomes)
        files = leftovers(plan, matrices=options.matrices)
        size = sum(map(size_of, files))
        for file in () if options.dry_run else files:
            delete(file)
    print(f"{'Would delete' if options.dry_run else 'Deleted'} {len(files):,} file(s), {naturalsize(size)}")


def inspect(options: Namespace) -> None:
    from gxeflow.cohort.tables import TableOptions
    from gxeflow.config import read_config
    from gxeflow.inspection import inspect_file

    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # IDs and names may hold what the locale cannot show
    settings = TableOptions(**read_config(options.config)["tables"]) if options.config else TableOptions()
    for label, text in inspect_file(options.file, settings, values=options.values):
        print(f"{label:<{LABEL_WIDTH}} {text}".rstrip(), flush=True)


def simulate(options: Namespace) -> None:
    from gxeflow.simulation.cohort import write_cohort
    from gxeflow.simulation.scenarios import Settings

    names = ("samples", "variants", "traits", "chromosomes", "seed", "missing", "scenario")
    config = write_cohort(options.folder, Settings(**{name: getattr(options, name) for name in names}))
    print(f"Wrote {config}; the true values are in {config.with_name('truth.tsv')}")


def job(options: Namespace) -> None:
    from gxeflow.jobs import job_environment

    os.environ.update(job_environment(options.threads))  # before anything imports NumPy
    from gxeflow.files.records import read_record
    from gxeflow.jobs.runner import run_job
    from gxeflow.pipeline.loading import find_job, latest
    from gxeflow.pipeline.plan import Plan
    from gxeflow.pipeline.schedule import Schedule

    plan = read_record(options.plan, Plan)
    task, schedule = find_job(Schedule(plan), Schedule(latest(plan)), options.rule, options.key)
    run_job(schedule, task, threads=options.threads, log_path=options.log)


def warm(options: Namespace) -> None:
    gc.disable()
    from gxeflow.cli.arguments import run_command
    from gxeflow.jobs.warm_start import serve
    from gxeflow.jobs.warming import chores, load_for_every_job

    load_for_every_job()
    serve(options.descriptor, run_command, chores())
