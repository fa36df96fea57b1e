"""Delimited text, as tables and genotype matrices share it: lines, layout, cells and numbers."""
