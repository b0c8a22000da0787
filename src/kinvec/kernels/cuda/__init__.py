"""Triton kernels. They run on CUDA devices, and on the CPU under `TRITON_INTERPRET=1`."""
