"""The Snakemake side of a run, so that the rules hold no logic.

`study` is what the Snakefile holds, and `directives` gives each rule its files and resources. `terminal` shows a run's
progress, and `ending` its findings or the causes of its failure. `slurm` is what a cluster needs. Only `internals`
touches what Snakemake does not offer to workflows.
"""
