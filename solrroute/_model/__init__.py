"""Frozen descriptions of a cluster, its schemas and its values, and how to read them. No I/O."""
