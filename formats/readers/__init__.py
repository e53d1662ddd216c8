"""One module per format that can be imported. `formats.source` gives their interface."""
