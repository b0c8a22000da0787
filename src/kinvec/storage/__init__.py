"""File storage: atomic writes, the safetensors layout, checksums and growable buffers."""
