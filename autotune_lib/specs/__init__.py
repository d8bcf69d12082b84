"""Specs: the YAML files that describe a tunable kernel. docs/sparse_kernels.md and docs/tuning.md explain their fields.

`spec_file`, `sparse_file` and `array_file` validate the fields, and `spec` joins them with the kernel's source. `space`
applies a spec to one input, `table` lists that space's configurations, and `steps` turns one of them into sources to
compile and launches.
"""
