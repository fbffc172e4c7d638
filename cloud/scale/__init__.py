"""More than one aggregator: moving shards between them, and fleet-wide rules on Flink."""
