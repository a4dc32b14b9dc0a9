"""All that touches the host process. docs/host-process.md lists each patch, and its reason."""
