"""Readers, the genotype store and atomic writes."""
