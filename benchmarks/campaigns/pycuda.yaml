# Two matrices of the suite, through Kernel Tuner's PyCUDA back end.
version: 1
matrices: [../../matrices/BOYD2.mtx.gz, ../../matrices/road-COL.mtx.gz]
dtypes: [float64]
backend: pycuda
results: ../../results/pycuda
