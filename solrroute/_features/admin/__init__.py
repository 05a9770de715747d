"""Configsets, collections and aliases."""
