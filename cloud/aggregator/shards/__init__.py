"""Which shards an aggregator owns, and what its log holds of moving them."""
