"""A GPU made of g++ and fibres, on which the real kernels, tuner and runtime run."""
