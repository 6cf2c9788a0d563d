"""The files that users hand over or get: data, tables and `.spk` programs."""
