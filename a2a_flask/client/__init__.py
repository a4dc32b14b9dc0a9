"""The blocking client. It needs nothing of the server."""
