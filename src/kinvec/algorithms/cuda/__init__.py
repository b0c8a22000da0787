"""The CUDA backend of each trainer: device memory management and kernel launches."""
