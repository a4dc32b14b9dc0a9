"""The Flask side: an agent, its card, the operations and their bindings."""
