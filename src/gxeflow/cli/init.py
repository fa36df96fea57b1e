"""`gxeflow init`"""

import shlex
from argparse import Namespace

from gxeflow.bundle import PROFILES
from gxeflow.config.template import commented_config
from gxeflow.errors import InputError
from gxeflow.io.atomic import write_text


def main(options: Namespace) -> None:
    config, profile = options.folder / "config.yaml", options.folder / "slurm" / "config.yaml"
    if config.exists():
        raise InputError("exists already, and was left as it is; choose another folder", file=config)
    write_text(config, commented_config())
    if not profile.exists():
        write_text(profile, (PROFILES / "slurm" / "config.yaml").read_text(encoding="utf-8"))
    print(f"Wrote {config}; the Slurm profile is {profile}. Name your files and columns in the config, and then:\n")
    commands = [f"cd {shlex.quote(str(options.folder))}"] * bool(options.folder.parts)
    commands += ["gxeflow check config.yaml", "gxeflow run config.yaml    # on a cluster, add --profile slurm"]
    print(*(f"  {command}" for command in commands), sep="\n")
