# Adds to profiles/default. `autotune campaign` uses it for a campaign file that has a `slurm` section.
executor: slurm
jobs: 64
latency-wait: 60
