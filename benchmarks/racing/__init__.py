"""The parts of benchmarks/race.py. docs/benchmarks.md explains the method."""
