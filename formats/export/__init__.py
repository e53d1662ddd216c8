"""The export engine: which rows go to which file, and how the files appear."""
