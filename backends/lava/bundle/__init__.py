"""The code that travels to the chip's host, where there is lava-nc and no onespike.

These modules are copied side by side, so they may import only each other, Lava and what it needs.
"""
