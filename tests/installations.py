"""Installing gxeflow away from the checkout, beside only the libraries that it declares."""

import os
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from studies import CHECKOUT


class Installation:
    """A virtual environment whose libraries are links to this one's, since unpacking them again takes a minute."""

    def __init__(self, folder):
        self.folder = folder
        venv.create(folder / "venv", symlinks=True)
        self.python, self.gxeflow = (folder / "venv" / "bin" / name for name in ("python", "gxeflow"))
        (self._packages,) = folder.glob("venv/lib/*/site-packages")

    def run(self, *words):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(words, cwd=self.folder, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def build_wheel(self):
        self.run(sys.executable, "-m", "pip", "wheel", "--no-deps", CHECKOUT)
        return next(self.folder.glob("*.whl"))

    def install(self, source):
        pip = [sys.executable, "-m", "pip", "--python", self.python]
        # Without --no-deps, pip could replace a library through its link.
        self.run(*pip, "install", "--no-deps", "--force-reinstall", source)
        (installed,) = metadata.distributions(name="gxeflow", path=[str(self._packages)])
        for library in _required_by(installed):
            for name in {file.parts[0] for file in library.files} - {"..", "__pycache__"}:
                if not (link := self._packages / name).exists():
                    link.symlink_to(Path(library.locate_file(name)))
        self.run(*pip, "check")


def _required_by(package):
    """The distributions that pip would bring with it, given no extras."""
    found, waiting = {}, [(package, "")]
    while waiting:
        dependant, extra = waiting.pop()
        for requirement in map(Requirement, dependant.requires or ()):
            if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
                for wanted in ("", *requirement.extras):
                    if (requirement.name, wanted) not in found:
                        found[requirement.name, wanted] = metadata.distribution(requirement.name)
                        waiting.append((found[requirement.name, wanted], wanted))
    return found.values()
