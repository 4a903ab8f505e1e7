"""Recipes, networks, objectives, the step, data, checkpoints, metrics and reports."""
