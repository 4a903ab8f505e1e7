"""Paired images: finding, checking and loading them."""
