usage:
  mandatory-flags:
    desc: >-
      The rules call the gxeflow package, so install it beside Snakemake first. From a clone, `--profile local` runs a
      study on this machine, and `--profile slurm` on a cluster.
  software-stack-deployment:
    conda: true
    apptainer: false
    apptainer+conda: false
  report: false
