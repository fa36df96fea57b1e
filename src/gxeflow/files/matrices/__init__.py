"""Matrices of numbers in text, R and HDF5 files, taken number for number.

The readers of genotypes add what a study must work out: which axis and columns are what, and codes such as -9.
Each module's `open_bare(path)` gives the file's matrix without any of that, or None if it holds more than numbers.
"""
