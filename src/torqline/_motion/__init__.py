"""Sampled and planned motions."""
