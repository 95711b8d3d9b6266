"""Kafka topics. Offsets are stored with the counts, and never committed to a consumer group."""
