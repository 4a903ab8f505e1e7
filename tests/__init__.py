"""A regular package, so that no dependency's stray `tests` package hides this one."""
