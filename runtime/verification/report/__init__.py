"""Plots, and the page that shows a verification."""
