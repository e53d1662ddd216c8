"""One module for each format that audiolake writes."""
