"""`gxeflow inspect`"""

import sys
from argparse import Namespace
from io import TextIOWrapper

from gxeflow.config import read_config
from gxeflow.io.inspection import inspect_file
from gxeflow.io.tables import TableOptions

LABEL_WIDTH = 24


def main(options: Namespace) -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # IDs and names may hold what the locale cannot show
    settings = TableOptions(**read_config(options.config)["tables"]) if options.config else TableOptions()
    for label, text in inspect_file(options.file, settings, values=options.values):
        print(f"{label:<{LABEL_WIDTH}} {text}".rstrip(), flush=True)
