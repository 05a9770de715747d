"""`search`, `find`, `get` and the other reads."""
