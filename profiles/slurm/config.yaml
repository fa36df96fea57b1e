# Runs the workflow on a Slurm cluster. Partitions, the account and the GPUs are under `slurm:` in the config.
executor: slurm
jobs: 200
latency-wait: 60

# One trait's failure does not stop the others, and each retry gets more memory, threads and time.
keep-going: true
retries: 2

# A pre-empted job is queued again, and goes on from its saved state.
slurm-requeue: true
slurm-init-seconds-before-status-checks: 5
seconds-between-status-checks: 5

# Intermediate files are named after their inputs and appear only when whole, and gxeflow holds a lock that
# ends with its process. Snakemake's own safeguards would only repeat finished jobs after a crash.
rerun-triggers: mtime
ignore-incomplete: true
nolock: true

scheduler: greedy

# Progress by stage in place of Snakemake's own lines, which go to logs/snakemake.log.
logger: gxeflow
