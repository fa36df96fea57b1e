# An example study. `gxeflow simulate demo` writes the files that it names.
# Relative paths start at the working directory. docs/reference/configuration.md describes every key.

genotypes: demo/chr*.bed      # a path, a glob or a list
phenotypes: demo/traits.tsv   # a path or a list, joined on sample ID
traits: [trait1, trait2]
exposures: [exposure]         # every trait is run with every exposure
covariates: [age, sex]
analyses: [robust, scan]      # monsterlm reproduces published work, and ols is gpuls.py's regression
output: results

qc: {maf: 0.01, missing: 0.05}

device: auto                  # or cpu, or cuda
gram_on: cpu                  # gpu is much faster where GPUs are easy to get

slurm:
  cpu_partition: null
  gpu_partition: null
  gpu_model: null
  gpu_memory_gb: 16           # of one card
  gpus_per_node: 4
  account: null
