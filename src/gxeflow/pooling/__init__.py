"""Meta-analysis of cohorts' scans, and their export for other programs to pool.

`scans.py` finds each cohort's scans, and `matching.py` says which belong together. `reading.py` streams one, and
`gem.py` writes it as GEM would. `spill.py` brings the cohorts' rows together a stretch of the genome at a time,
`alleles.py` aligns them and `weighting.py` pools them. `pooled_scan.py` takes one trait and exposure through those
steps and `replication.py`, and `results.py` is the whole command.
"""
