"""Kernels as an operation of JAX."""
