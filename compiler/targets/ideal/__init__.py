"""The ideal target: the paper's neurons, in continuous time."""
