"""An author's marshmallow schemas and pydantic models, behind one face."""

from functools import lru_cache
from typing import Any

import marshmallow

from .schema import MisfitError, Problem, Shape

__all__ = ["MisfitError", "Problem", "Shape", "shape_of"]


def shape_of(declared: object, *, output: bool = False) -> Shape:
    """Return the shape of a schema or model: as it is read, or for ``output`` as it is written."""
    kind = declared if isinstance(declared, type) else type(declared)
    is_model = declared is kind and hasattr(kind, "__pydantic_validator__")
    if not (is_model or issubclass(kind, marshmallow.Schema)):
        raise TypeError(
            f"Expected a marshmallow schema or a pydantic 2 model class, not {declared!r:.80}."
        )
    return _shape_of(declared, is_model, output)


@lru_cache(maxsize=256)
def _shape_of(declared: Any, is_model: bool, output: bool) -> Shape:
    # Imported at need: pydantic may be absent, and most programs never use apispec.
    if is_model:
        from .of_pydantic import PydanticShape

        return PydanticShape(declared, output)
    from .of_marshmallow import MarshmallowShape

    return MarshmallowShape(declared() if isinstance(declared, type) else declared, output)
