"""Skills and forms: what an author's schemas take, give and publish."""

from functools import lru_cache
from typing import Any

import marshmallow

from .schema import DataSchema


def schema_of(declared: object, *, output: bool = False) -> DataSchema:
    """Wrap a schema or a model: as it is read, or for ``output`` as it is written."""
    kind = declared if isinstance(declared, type) else type(declared)
    is_model = declared is kind and hasattr(kind, "__pydantic_validator__")
    if not (is_model or issubclass(kind, marshmallow.Schema)):
        raise TypeError(
            f"Expected a marshmallow schema or a pydantic 2 model class, not {declared!r:.80}."
        )
    return _schema_of(declared, is_model, output)


@lru_cache(maxsize=256)
def _schema_of(declared: Any, is_model: bool, output: bool) -> DataSchema:
    # Imported at need: pydantic may be absent, and most programs never use apispec.
    if is_model:
        from .of_pydantic import PydanticData

        return PydanticData(declared, output)
    from .of_marshmallow import MarshmallowData

    return MarshmallowData(declared() if isinstance(declared, type) else declared, output)
