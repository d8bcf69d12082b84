"""`at.graphed`, which replays a training step as a CUDA graph. docs/graphed.md describes it."""
