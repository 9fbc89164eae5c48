"""Overload and soak tests of resource limits. See README.md."""
