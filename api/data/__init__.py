"""The files that users hand over or get: arrays and tables."""
