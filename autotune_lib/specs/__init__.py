"""A YAML spec as a validated search space."""
