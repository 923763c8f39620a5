"""The process and the machine: compiled kernels, threads, devices, downloads and events."""
