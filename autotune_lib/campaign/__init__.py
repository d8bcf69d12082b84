"""Campaign files, their jobs, and the benchmark."""
