"""Runs a cluster and its clients under faults. It needs namespaces of its own, which ../run makes."""
