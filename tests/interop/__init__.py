"""Tests of real Kafka clients against ringmill. See README.md."""
