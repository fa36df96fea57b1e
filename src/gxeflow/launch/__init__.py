"""What the Snakefile calls, so that the rules hold no logic."""
