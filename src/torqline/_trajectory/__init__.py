"""Sampled and planned motions, and the signal processing that completes them."""
