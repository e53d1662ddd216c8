"""Which rows meet in which batch, on which rank. Pure functions of the seed; no audio is read."""
