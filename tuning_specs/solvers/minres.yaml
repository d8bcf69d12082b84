version: 1
name: minres
operation: minres
source: minres.cu
extends: cg
