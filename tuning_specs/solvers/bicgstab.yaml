version: 1
name: bicgstab
operation: bicgstab
source: bicgstab.cu
extends: cg
