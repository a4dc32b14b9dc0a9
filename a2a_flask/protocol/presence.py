"""How a field is marked where ``a2a.proto`` says REQUIRED or ``oneof``."""

from typing import Final

#: Always written. Reading refuses a document in which it is missing or empty.
REQUIRED: Final = {"always": True, "required": True}

#: Always written, but read as empty when missing: protobuf's printers omit empty values.
ALWAYS: Final = {"always": True}

#: One of the fields of which a message must have exactly one.
ONE_OF: Final = {"one_of": True}
