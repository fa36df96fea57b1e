"""A study as jobs: its plan, its rules, and the files that pass between them."""
