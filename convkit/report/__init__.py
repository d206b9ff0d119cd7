"""Plots, HTML and JSON of results."""
