"""Where a cluster's state comes from."""
