"""Readers and writers of robot files, logs and tables."""
