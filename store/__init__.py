"""What is on disk: the schema, the commit log, shards, codecs, and reading rows."""
