"""The Lava backend: stock processes, on Lava's CPU models or, as a bundle, on Loihi 2."""
