"""The `gpuls` command: gpuls.py's three actions and its shell wrapper, over gxeflow's solver."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gxeflow.errors import GxeflowError
from gxeflow.gpuls.arguments import SampleError, parse

# gpuls.py's exit codes, which scripts test for.
BAD_FILE, UNEQUAL_SAMPLES, MISSING_LIBRARY = 1, 2, 4
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with _messages():
            request = parse(list(sys.argv[1:] if argv is None else argv))
            from gxeflow.gpuls.actions import run  # torch takes seconds to import, which `--help` is spared

            run(request)
    except GxeflowError as error:
        return _fail(str(error), UNEQUAL_SAMPLES if isinstance(error, SampleError) else BAD_FILE)
    except ImportError as error:
        return _fail(f"a library is missing or broken ({error}); reinstall gxeflow", MISSING_LIBRARY)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "allocate" not in str(error):  # torch's word for it on any device
            raise
        return _fail("out of memory: a solve takes 8 × columns² bytes, so use fewer columns or more memory", BAD_FILE)
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def _fail(message: str, code: int) -> int:
    print(f"gpuls: error: {message}", file=sys.stderr)
    return code


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"gpuls: {'warning: ' if record.levelno >= logging.WARNING else ''}{record.getMessage()}"


@contextmanager
def _messages() -> Iterator[None]:
    logger, handler = logging.getLogger("gxeflow"), logging.StreamHandler()
    handler.setFormatter(_Lines())
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
