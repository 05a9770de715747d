"""`add`, `delete`, `commit`, and requests of the caller's own making."""
