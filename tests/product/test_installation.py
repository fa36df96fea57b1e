"""Installing away from the checkout, with only the libraries that the package declares."""

import pytest
from installations import Installation
from studies import CHECKOUT

pytestmark = pytest.mark.product

# One library of the tests, and one of an extra.
UNDECLARED_ARE_ABSENT = (
    "from importlib.util import find_spec; assert not find_spec('sklearn') and not find_spec('bgen')"
)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installation_runs_a_study_in_a_folder_with_a_space(source, tmp_path):
    folder = tmp_path / "my folder"
    installation = Installation(folder)
    installation.install(installation.build_wheel() if source == "wheel" else f"git+{CHECKOUT.as_uri()}")
    run, python, gxeflow, study = installation.run, installation.python, installation.gxeflow, folder / "my study"
    run(python, "-c", UNDECLARED_ARE_ABSENT)
    assert run(python, "-c", "import gxeflow; print(gxeflow.SNAKEFILE)").startswith(str(folder))
    run(gxeflow, "init", "new study")
    run(gxeflow, "simulate", study, "--samples=600", "--variants=60", "--chromosomes=1")
    assert "report.html" in run(gxeflow, "run", study / "config.yaml").splitlines()[-1]
    assert "trait3 × exposure" in (study / "results" / "report.html").read_text()
