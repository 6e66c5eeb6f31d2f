"""One folder for each family of targets. Each names its targets in `TARGETS`."""
