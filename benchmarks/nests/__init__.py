"""The studies of loop nests, on PolyBench/C."""
