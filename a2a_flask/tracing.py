"""OpenTelemetry spans, at no cost to a program that has not set up a tracer provider."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Final, Literal

TRACE_HEADERS: Final = ("traceparent", "tracestate")

Attributes = Mapping[str, str | int | Sequence[str]]

NO_SPAN: Final = nullcontext()


def enabled() -> bool:
    # Whoever set up a provider has imported the API, so it is never imported from here.
    trace: Any = sys.modules.get("opentelemetry.trace")
    return trace is not None and not isinstance(
        trace.get_tracer_provider(), trace.ProxyTracerProvider
    )


def span(
    name: str,
    kind: Literal["SERVER", "CONSUMER", "INTERNAL"],
    parent: Mapping[str, str],
    attributes: Attributes,
) -> AbstractContextManager[None]:
    """Return a span under the current one or, if there is none, under the ``parent`` headers.

    A consumer prefers the headers: the current span is then that of whatever woke it.
    """
    return _span(name, kind, parent, attributes) if enabled() else NO_SPAN


@contextmanager
def _span(
    name: str, kind: str, parent: Mapping[str, str], attributes: Attributes
) -> Iterator[None]:
    from opentelemetry import propagate, trace

    nested = trace.get_current_span().get_span_context().is_valid
    if kind == "CONSUMER" and parent:
        nested = False
    with trace.get_tracer("a2a_flask").start_as_current_span(
        name,
        context=None if nested else propagate.extract(parent),
        kind=trace.SpanKind[kind],
        attributes=attributes,
        # An exception's text may hold secrets; its type is enough.
        record_exception=False,
        set_status_on_exception=False,
    ):
        try:
            yield
        except Exception as error:
            mark_failed(error)
            raise


def annotate(attributes: Attributes) -> None:
    if enabled():
        sys.modules["opentelemetry.trace"].get_current_span().set_attributes(attributes)


def mark_failed(error: BaseException) -> None:
    if enabled():
        trace = sys.modules["opentelemetry.trace"]
        trace.get_current_span().set_status(trace.StatusCode.ERROR)
        annotate({"error.type": type(error).__name__})


def trace_headers(inherited: Mapping[str, str] | None = None) -> dict[str, str]:
    """The headers that continue the current trace; without one, the ``inherited`` ones."""
    headers: dict[str, str] = {}
    if enabled():
        from opentelemetry import propagate

        propagate.inject(headers)
    return headers or dict(inherited or {})
