"""How work runs on this computer: compiled kernels, vector lanes, threads and progress."""
