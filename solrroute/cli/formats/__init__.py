"""Files to documents and back. None of it is public."""
