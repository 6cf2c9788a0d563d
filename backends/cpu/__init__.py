"""The reference simulator of Loihi's neurons."""
