"""The demonstration: a small digit classifier, compiled, run and verified."""
