# Snakemake reads this file by itself, so plain `snakemake` and `autotune campaign` behave alike.
cores: all
keep-going: true
rerun-incomplete: true
# A job's output is named after its settings, so only the merge needs to notice a change of inputs.
rerun-triggers: [mtime, input]
# Snakemake's lock outlives a killed run. The Snakefile takes one that does not.
nolock: true
scheduler: greedy
# Without `source-cache`, Snakemake keeps that in a temporary folder, and so runs where the home folder is read-only.
shared-fs-usage: [persistence, input-output, software-deployment, sources, storage-local-copies]
