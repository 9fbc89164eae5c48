"""The clients of a run that use librdkafka. Those in ../java do the same with Kafka's own library."""
