"""What only R can read, from files that R itself writes."""

import importlib.util
import os
import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gxeflow
from gxeflow.errors import InputError
from gxeflow.files import rdata

VALUES = [[0, 2], [1, 0], [np.nan, 1]]
SCRIPT = """
g <- matrix(c(0, 1, NA, 2, 0, 1), 3, dimnames = list(c("007", "7", "é"), c("a", "b")))
save(g, file = "ascii.RData", ascii = TRUE)
output <- file("native.rds", "wb"); serialize(g, output, xdr = FALSE); close(output)
holder <- list2env(list(deep = list(inner = list(g), f = function(x) x)))
save(holder, file = "environment.RData")
sparse <- Matrix::Matrix(g, sparse = TRUE)
saveRDS(sparse, "sparse's copy.rds")
save(sparse, g, file = "two.RData")
bytes <- matrix(as.raw(c(0, 1, 2, 2)), 2)
save(bytes, file = "raw.RData")
attr(attr(sparse, "class"), "package") <- "absentpackage"
saveRDS(sparse, "absent.rds")
saveRDS(data.frame(IID = rownames(g), x = g[, 1], site = factor(c("n", "s", "n"))), "table.rds", ascii = TRUE)
fit <- lm(b ~ a, data.frame(g))
compiled <- compiler::cmpfun(function(x) x + 1)
save(fit, compiled, holder, g, file = "workspace.RData", compress = "xz")
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("r")
    done = shutil.which("Rscript") and subprocess.run(
        ["Rscript", "-"], input=SCRIPT.encode(), cwd=folder, env=os.environ | {"LC_ALL": "C.UTF-8"}
    )
    if not done or done.returncode or importlib.util.find_spec("rpy2") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs R, its package Matrix, and rpy2")
    return folder


def test_r_reads_what_the_parser_does_not(saved, stored):
    for name in ("ascii.RData", "native.rds", "environment.RData", "sparse's copy.rds"):
        store = stored(saved / name)
        assert_array_equal(store.values(np.arange(0, 2)).T, VALUES, err_msg=name)
        assert (store.samples.iid.tolist(), store.variants.ids.tolist()) == (["007", "7", "é"], ["a", "b"])
    assert gxeflow.read_genotypes(saved / "raw.RData").to_numpy().tolist() == [[0, 2], [1, 2]]
    table = gxeflow.read_table(saved / "table.rds")
    assert (table.index.tolist(), table.site.tolist(), table.x["7"]) == (["007", "7", "é"], ["n", "s", "n"], 1)


def test_faults_met_through_r_name_the_users_file(saved, write):
    with pytest.raises(InputError, match=r"two\.RData: holds several objects.*sparse"):
        gxeflow.read_genotypes(saved / "two.RData")
    with pytest.raises(InputError, match=r"absent\.rds: holds absent \(dgCMatrix\).*absentpackage"):
        gxeflow.read_genotypes(saved / "absent.rds")
    with pytest.raises(InputError, match=r"cut\.RData: was saved with `ascii.*R could not read it"):
        gxeflow.read_genotypes(write("cut.RData", (saved / "ascii.RData").read_bytes()[:80]))


def test_a_workspace_with_a_plain_matrix_needs_no_r(saved, monkeypatch):
    monkeypatch.setattr(rdata, "find_spec", lambda name: None)
    assert_array_equal(gxeflow.read_genotypes(saved / "workspace.RData").to_numpy(), VALUES)


def test_without_rpy2_the_message_names_the_extra(write, monkeypatch):
    monkeypatch.setattr(rdata, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"g\.RData: was saved with `ascii.*gxeflow\[rpy2\]"):
        gxeflow.read_genotypes(write("g.RData", "RDA3\nA\n3\n"))
