"""One module per export format. `audiolake.formats.target` says what each provides."""
