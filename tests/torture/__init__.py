"""Fault injection on a real cluster, and the checker of its history. See README.md."""
