"""audiolake measured beside its peers. Run `python -m benchmarks --help`; docs/performance.md has the method."""
