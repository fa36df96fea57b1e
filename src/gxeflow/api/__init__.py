"""The analyses as functions on arrays and frames, with no Snakemake and no files. `gxeflow` exports them."""
