"""Where the workflow's own files are: beside `src/` in a checkout, inside the package in a wheel."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
ROOT = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parents[1]

SNAKEFILE = ROOT / "workflow" / "Snakefile"
SCHEMA = ROOT / "workflow" / "schemas" / "config.schema.yaml"
PROFILES = ROOT / "profiles"
ENVIRONMENTS = ROOT / "envs"
EXAMPLE_CONFIG = ROOT / "config" / "config.yaml"
