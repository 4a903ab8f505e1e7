"""A training run: its settings, folder, loop, records and ranks."""
