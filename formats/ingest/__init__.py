"""The ingest engine: parse the sources, check ids, measure and pack audio, write rows, commit."""
