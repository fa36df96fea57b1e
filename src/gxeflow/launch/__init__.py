"""The Snakemake side of a run, so that the Snakefile holds no logic.

`study` is what the Snakefile holds, and `directives` gives it the rules. `terminal` shows a run's progress, and
`ending` its findings or the causes of its failure. `slurm` is what a cluster needs. Only `internals` touches what
Snakemake does not offer to workflows.
"""
