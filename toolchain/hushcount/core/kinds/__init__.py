"""The kinds of measure, as a lock holds them."""
