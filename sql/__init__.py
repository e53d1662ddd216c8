"""Questions and changes: queries, selections, splits, updates and statistics."""
