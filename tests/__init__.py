import os

# Tests run in many processes at once, where torch's and NumPy's idle threads would spin on the others' cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
