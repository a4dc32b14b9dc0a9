"""Example agents. README.md is the index."""
