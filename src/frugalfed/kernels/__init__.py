"""All the Numba code: random streams and fused loops."""
