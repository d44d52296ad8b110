"""The parts of stragglers.py that run in a process of their own."""
