"""tgc beside its peers, on a GPU: `python -m benchmarks`."""
