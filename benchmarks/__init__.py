"""Measurements of Foureyes. Run each from the repository, as `python -m benchmarks.cost`, `.control` or `.decision`."""
