"""The journal: the records by which a later run of a handler skips what is done."""
