version: 1
name: gine_backward
operation: gine_backward
source: gine_backward.cu
extends: gine
