"""The report's plots, as matplotlib figures that also show in notebooks."""

from onespike.runtime.verification.report.plots import cost, layers, outputs, potential, raster

__all__ = ["cost", "layers", "outputs", "potential", "raster"]
