# A matrix of a million entries that the shipped database does not hold.
version: 1
matrices:
  - {generate: stencil, points: 7, side: 53}
random_values: true
