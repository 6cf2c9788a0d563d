"""The scripts of a PyNN bundle. They import nothing of onespike."""
