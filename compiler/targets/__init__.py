"""The kinds of neuron that a network can be compiled for."""
