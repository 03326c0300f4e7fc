"""Running kernels: the pure `run`, and `sample` with its drivers."""
