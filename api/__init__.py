"""Compile ONNX networks to neurons that fire once."""
