"""Export to NIR, the Neuromorphic Intermediate Representation."""
