"""`scan`: marginal, interaction and joint tests of every variant, as in GEM (Westerman and others, 2021).

    link(mean of y) = X α + g β + (g∘e) γ

y and the variant g are [samples]. e is [samples, terms], centred, with one term for each category but the first.
X [samples, k] has the intercept, e, the covariates, their products with e, and a spline in a continuous e. The null
model, without g, is fitted once. Each variant is then one Newton step from it, with sandwich or model errors.
Relatives share both variants and residuals, which adds one term to the covariance of each variant's scores.

The scan has two seams. A trait's *family* (`families/`) sets the link, fits the null model, and refines the tests that
one step leaves rough. A *test* (`tests/`) asks for sums over the samples, and turns them into columns of results.

| Step | Modules |
| --- | --- |
| The model without the variant | `null_model.py`, `family.py` |
| One matrix product for all traits and tests | `weights.py`, `scanner.py`, `equations.py`, `estimates.py` |
| The columns, in memory and in files | `column.py`, `results.py`, `gwas_ssf.py`, `metadata.py` |
| What a scan comes to | `conclusion.py`, `findings.py`, `spread.py`, `follow_up.py`, `stratified.py` |
"""
