"""Carries out operations, blocking or on an event loop, given a clock and an HTTP adapter."""
