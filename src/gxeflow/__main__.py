"""`python -m gxeflow`. Run by its path, it works in an environment that has only gxeflow's libraries."""

import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    if not __package__:
        spec = importlib.util.spec_from_file_location("gxeflow", Path(__file__).with_name("__init__.py"))
        assert spec is not None and spec.loader is not None
        sys.modules["gxeflow"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["gxeflow"])
    from gxeflow.cli import main

    sys.exit(main())
