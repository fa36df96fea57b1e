"""Cohorts with known G and G×E."""
