"""`at.graphed`, which replays a training step as a CUDA graph. docs/training.md describes it."""
