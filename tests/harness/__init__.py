"""Starts, awaits and stops nodes, and sends them raw Kafka requests. See README.md."""
