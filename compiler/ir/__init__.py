"""The two graphs, with their maps, ports and codes. Each checks itself as it is built."""
