# Runs the workflow on this machine.
cores: all

# One trait's failure does not stop the others.
keep-going: true

# Intermediate files are named after their inputs and appear only when whole, and gxeflow holds a lock that
# ends with its process. Snakemake's own safeguards would only repeat finished jobs after a crash.
rerun-triggers: mtime
ignore-incomplete: true
nolock: true

scheduler: greedy

# Progress by stage in place of Snakemake's own lines, which go to logs/snakemake.log.
logger: gxeflow

max-jobs-per-timespan: 1000/1s
quiet: [rules, host]
