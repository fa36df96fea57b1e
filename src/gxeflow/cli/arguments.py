"""The command's arguments. Each subcommand imports what it needs only when it runs, so that `--help` is quick."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from gxeflow import __version__
from gxeflow.errors import GxeflowError
from gxeflow.simulation.scenarios import SCENARIOS, Settings


def run_command(arguments: Sequence[str]) -> int:
    parser = _parser()
    if len(arguments) > 1 and arguments[0] == "run" and not arguments[1].startswith("-"):
        options = parser.parse_args(arguments[:2])
        options.snakemake_options = list(arguments[2:])
    else:
        options = parser.parse_args(arguments)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("gxeflow").setLevel(logging.INFO)
    try:
        module = options.command if options.command in ("check", "run") else "commands"
        getattr(importlib.import_module(f"gxeflow.cli.{module}"), options.command)(options)
    except GxeflowError as error:
        print("\n".join(f"gxeflow: error: {line}" for line in str(error).splitlines()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # such as `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gxeflow", description="Genome-wide gene-by-environment studies.")
    parser.add_argument("--version", action="version", version=f"gxeflow {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, config: bool = False) -> argparse.ArgumentParser:
        inner = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if config:
            inner.add_argument("config", type=Path, metavar="FILE", help="the study's config")
        return inner

    init = command("init", "write a commented config and a Slurm profile to edit")
    init.add_argument("folder", type=Path, nargs="?", default=Path(), metavar="FOLDER", help="default: this one")

    run = command("run", "run a study: here on all cores, or with --profile slurm on a cluster", config=True)
    run.add_argument(
        "snakemake_options",
        nargs="*",
        metavar="OPTION",
        help="passed to Snakemake, such as -n, or --verbose for its own lines",
    )

    check = command("check", "check a config and its inputs, and say what the run will take", config=True)
    check.add_argument("--profile", default="local", help="`slurm` to size the run for the cluster")

    meta = command("meta", "pool the scans of several cohorts")
    meta.add_argument("results", type=Path, nargs="+", metavar="RESULTS", help="a study's output folder, or GEM's file")
    meta.add_argument("--output", type=Path, required=True, metavar="FOLDER")
    meta.add_argument("--lead-p", type=float, metavar="P", help="the largest of a lead (default: as `scan.lead_p`)")
    meta.add_argument("--clump-kb", type=float, metavar="KB", help="a lead's reach (default: as `scan.clump_kb`)")
    meta.add_argument("--genes", type=Path, metavar="FILE", help="a GTF, GFF or BED file, to name the leads' genes")
    meta.add_argument("--same-strand", action="store_true", help="all are on one strand, so keep every A/T and C/G")
    meta.add_argument("--same-units", action="store_true", help="pool what seems to be in other units, or reversed")
    meta.add_argument("--same-model", action="store_true", help="pool scans whose conditions or doses on X differ")
    meta.add_argument("--distinct-samples", action="store_true", help="pool cohorts that seem to share samples")
    meta.add_argument("--genomic-control", action="store_true", help="widen each cohort's errors by its own inflation")
    meta.add_argument("--autosomes", type=int, metavar="N", help="those of the species, for GEM's files")

    export = command("export", "write a study's scans for another program to pool")
    export.add_argument("results", type=Path, metavar="RESULTS", help="the study's output folder")
    export.add_argument("--format", choices=["gem"], default="gem", help="GEM's, which METAGEM reads")
    export.add_argument("--variants", type=Path, metavar="FILE", help="a table whose order of alleles to follow")
    export.add_argument("--output", type=Path, required=True, metavar="FOLDER")

    clean = command("clean", "delete the intermediate files that the study no longer needs", config=True)
    clean.add_argument("--matrices", action="store_true", help="delete its stored A files too")
    clean.add_argument("-n", "--dry-run", action="store_true", help="only say how much would be freed")

    inspect = command("inspect", "summarise any file that gxeflow reads or writes")
    inspect.add_argument("file", type=Path, metavar="FILE")
    inspect.add_argument("--values", action="store_true", help="read and check every genotype, even of a large file")
    inspect.add_argument("--config", type=Path, help="a study's config, whose `tables` settings apply")

    simulate = command("simulate", "write a cohort with known G and G×E, and a config that runs it")
    simulate.add_argument("folder", type=Path, metavar="FOLDER")
    for name, default in {
        "samples": 4000,
        "variants": 1000,
        "traits": 3,
        "chromosomes": Settings.chromosomes,
        "seed": Settings.seed,
    }.items():
        simulate.add_argument(f"--{name}", type=int, default=default, help="default: %(default)s")
    simulate.add_argument(
        "--missing", type=float, default=Settings.missing, help="share of missing calls (default: %(default)s)"
    )
    simulate.add_argument("--scenario", choices=SCENARIOS, default=Settings.scenario, help="default: %(default)s")

    job = commands.add_parser("job", description="Run one job of the workflow. The rules call this.")
    job.add_argument("rule")
    job.add_argument("plan", type=Path)
    job.add_argument("key")
    job.add_argument("--threads", type=int, default=1)
    job.add_argument("--unforked", action="store_true", help="do not use the warm process of a local run")
    job.add_argument("--log", type=Path, required=True)
    commands.add_parser("warm", description="Serve the jobs of a local run.").add_argument("descriptor", type=int)
    return parser
