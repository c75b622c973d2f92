"""What is computed from the record: digests, replays and statistics. No figure here comes from a model."""
