"""Checking a program against its source, against Lava, and against its own guarantee."""
