"""The CPU simulator of the loihi target."""
