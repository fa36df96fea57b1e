"""Designs and analyses, on arrays. Nothing here opens a file."""
