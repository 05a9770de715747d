"""The job that rebuilds a collection under live traffic."""
