"""Meta-analysis of cohorts' scans, and their export for other programs to pool.

`scans.py` finds each cohort's scans, `parts.py` joins those of its chromosomes, and `matching.py` says which belong
together. `reading.py` streams one, and `gem.py` writes it as GEM would, in the order of `allele_order.py`. `spill.py`
brings the cohorts' rows together a stretch of the genome at a time, `alleles.py` aligns them, and
`weighting.py` pools them. Cohorts are refused by their descriptions in `objections.py`, by their rows in `evidence.py`,
and by what they share in `coverage.py`. `pooled_scan.py` takes one trait and exposure through those steps,
`replication.py` and `verdicts.py`, which use the cohorts' `own_findings.py`. `results.py` is the whole command.
"""
