"""Looking after a store: versions, compaction, vacuum, verification and relinking."""
