"""The way out: the export engine, and resharding plain JSON Lines."""
