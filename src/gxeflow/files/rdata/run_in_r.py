"""A script: `run_in_r.py SOURCE TARGET STEM` runs plain_copy.R. On failure, its last line is the cause."""

import os
import sys
from pathlib import Path


def main(arguments: list[str]) -> str | None:
    os.environ["R_DEFAULT_PACKAGES"] = "methods,utils"  # rpy2 needs utils; the others only slow the start
    try:
        from rpy2 import rinterface

        rinterface.embedded.set_initoptions(("rpy2", "--quiet", "--no-save", "--no-restore"))
        rinterface.initr()
    except Exception as error:  # no R, or an rpy2 that was built for another
        return f"rpy2 cannot start R; R must be on PATH, and R 4.2 needs rpy2 3.5 ({_one_line(error)})"
    try:
        rinterface.evalr(Path(__file__).with_name("plain_copy.R").read_text())(*arguments)
    except rinterface.embedded.RRuntimeError as error:
        return f"R could not read it: {_one_line(error)}"
    return None


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
