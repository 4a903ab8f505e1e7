"""The run's report page, and labelled grids of pictures."""
