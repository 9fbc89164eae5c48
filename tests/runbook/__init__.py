"""The procedures of docs/runbook.md, on real processes under load."""
