"""Genome-wide gene-by-environment studies."""

__version__ = "0.1.0"
