"""Results, as people and their scripts read them."""
