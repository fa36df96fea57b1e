"""Genotypes: reading them from files and arrays, quality control, and cutting them into blocks."""
