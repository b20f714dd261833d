"""Rigid-body dynamics over generic scalars. docs/algorithm.md gives the notation."""
