"""The paper's real-or-fake test."""
