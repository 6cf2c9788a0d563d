"""The code that travels to the chip's host, where there is lava-nc and no onespike.

These modules are copied side by side, with those of onespike that they import, always as
`from onespike.... import`. Beyond that they may use only Lava and the libraries that it needs.
"""
