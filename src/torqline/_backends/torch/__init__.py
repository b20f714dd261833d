"""Calls on the tensors of PyTorch."""
