"""The simulator of the formal model, in continuous time."""
