"""Scores for translated images."""
