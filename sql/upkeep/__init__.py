"""Looking after a store: versions, compaction, removal of old files, and checks."""
