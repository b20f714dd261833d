"""Graphs as expressions of CasADi."""
