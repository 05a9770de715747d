"""The bulk indexer: batching by shard, its pace, and an outcome for each document."""
