"""The kinds of task that every feature builds on."""
