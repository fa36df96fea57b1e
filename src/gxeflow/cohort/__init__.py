"""The samples: their IDs, their tables, who is left out, and the variables that models take."""
