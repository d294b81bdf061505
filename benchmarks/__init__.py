"""Each figure beside its baseline, in one run: `python -m benchmarks [NAME...]`."""
