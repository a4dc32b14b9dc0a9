"""The protocol's bindings. Each reads a request, has it performed, and writes the reply."""
