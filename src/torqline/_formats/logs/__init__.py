"""Readers of logs: each turns a file into blocks of rows in the robot's order and SI units."""
