"""Files that R wrote, and results that R loads and compares with its own `lm`."""

from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from shared_material import shared

from gxeflow import read_genotypes
from gxeflow.cohort.tables import read_table

READ = """
x <- as.matrix(read.table("x.txt")); y <- as.matrix(read.table("y.txt")); e <- scan("e.txt", quiet = TRUE)
"""


def test_r_loads_the_results_and_lm_agrees(cohort, save, gpuls, rscript):
    save(one=cohort.y[:, 0])
    assert gpuls("-x x.txt -y one.txt -e e.txt -i -n -t -o one.RData").new_files == {"one.RData"}
    assert gpuls("-x x.txt -y y.txt -e e.txt -i -n -t -g -o two.Rdata").code == 0
    printed = rscript(
        READ
        + """
        same <- function(a, b) stopifnot(isTRUE(all.equal(as.vector(a), as.vector(b), tolerance = 1e-10)))
        gxe <- x * e
        stopifnot(identical(load("one.RData"), "contents"), is.list(contents))
        fit <- lm(y[, 1] ~ x + gxe + e); told <- summary(fit); f <- told$fstatistic
        same(contents$beta, coef(fit)); same(contents$ypred, fitted(fit))
        same(contents$r2, told$r.squared); same(contents$adj_r2, told$adj.r.squared)
        same(contents$f_statistic, f[1]); same(contents$f_p_value, pf(f[1], f[2], f[3], lower.tail = FALSE))
        cat(names(contents)[1:4], dim(contents$beta), dim(contents$ypred), attr(contents, "provenance"), "\\n")

        load("two.Rdata")
        table <- coef(summary(lm(y[, 2] ~ x + gxe + e)))
        same(contents$beta[, 2], table[, 1]); same(contents$t_p_values[, 2], table[, 4])
        same(contents$neg_log_10_t_p_values[, 2], -log10(table[, 4]))
        """
    )
    assert printed.startswith('beta ypred r2 adj_r2 1 14 1 90 {"gxeflow": ')


def test_what_r_saves_is_read_or_refused(cohort, gpuls, rscript):
    rscript(
        READ
        + """
        keep <- function(value, name) save(value, file = paste0(name, ".RData"))
        storage.mode(x) <- "integer"
        ids <- paste0("s", 1:90)
        keep(x, "x"); keep(y, "y"); keep(e, "vector"); keep(list(G = x), "list"); keep(as.data.frame(x), "frame")
        keep(data.frame(IID = ids, x), "labelled"); keep(t(x), "wide"); keep(t(e), "row")
        keep(x[1:4, ], "few_x"); keep(y[1:4, ], "few_y"); keep(y[1:6, ], "six_y")
        keep(`rownames<-`(y, rev(ids)), "reversed"); keep(`rownames<-`(y, paste0("t", 1:90)), "renamed")
        save(x, y, file = "both.RData"); keep(letters, "words")
        x[5, 3] <- NA; keep(x, "gap")
        """
    )

    def fit(x, y="y", e="vector"):
        return gpuls(f"-x {x}.RData -y {y}.RData -e {e}.RData -n -o {x}_{y}_{e}.h5")

    beta = np.linalg.lstsq(np.hstack([cohort.x, cohort.x * cohort.e]), cohort.y)[0]
    for name in ("x", "list", "frame", "labelled"):
        done = fit(name)
        assert_allclose(done["beta"], beta, rtol=1e-10)
        assert "warning" not in done.messages

    turned = fit("wide", e="row")
    assert_allclose(turned["beta"], beta, rtol=1e-10)
    assert "wide.RData has 6 rows by 90 columns, and is transposed" in turned.messages
    assert "row.RData has 1 rows by 90 columns, and is transposed" in turned.messages
    few = gpuls("--compute-Ab -X few_x.RData -y few_y.RData -o ab.h5")
    assert_allclose(few["A"], cohort.x[:4].T @ cohort.x[:4] / 4, rtol=1e-15)
    gpuls("-x x.RData -y six_y.RData -o out.h5").assert_refused(2, "six_y.RData", "6 rows", "90 rows")

    fit("gap").assert_refused(1, "gap.RData", "row 5, column 3", "missing")
    fit("both").assert_refused(1, "both.RData", "several objects")
    fit("words").assert_refused(1, "words.RData", "character vector")
    fit("labelled", "reversed").assert_refused(2, "reversed.RData", "row 1", "'s90'", "sort")
    assert "renamed.RData: row 1: is named 't1'" in fit("labelled", "renamed").messages


def test_monsterlms_call_on_its_demo(gpuls):
    for name, file in {"G": "genotype_matrix_sim_3blocks", "P": "outcome_A"}.items():
        Path(f"{name}.RData").symlink_to(shared(f"data/monsterlm_demo/{file}.RData"))
    done = gpuls("-x G.RData -y P.RData -a 350000 -b 36000 -d 10 -o fit.h5")
    x, y = read_genotypes("G.RData").to_numpy(), read_table("P.RData").to_numpy()
    assert_allclose(done["beta"], np.linalg.solve(x.T @ x, x.T @ y), rtol=0, atol=1e-10)
