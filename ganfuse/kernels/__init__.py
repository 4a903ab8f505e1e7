"""Operators: each has a torch reference, its fast paths, and the choice between them."""
