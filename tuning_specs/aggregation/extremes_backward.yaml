version: 1
name: extremes_backward
operation: extremes_backward
source: extremes_backward.cu
extends: extremes

terms:
  words: items
  gathered: 2 * vectors
