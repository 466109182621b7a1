"""Numba's settings and cache, explicit SIMD vectors, and sparse products."""
