"""One file for each group of methods."""
