"""The metrics of all of an app's processes, in Prometheus's formats."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from typing import Final

from flask import Response, request
from prometheus_client import core
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from ...log import notes
from ...protocol.states import ENDED
from ...runtime.metrics import BOUNDS, MICROSECONDS, SUM, Metric, Series, Totals, read_totals
from ...runtime.runtime import Runtime
from ...store import records
from ...store.base import Store, StoreError
from ...store.records import NEVER, Phase
from ..site import Site
from .inquiry import Inquiry

#: Prometheus gives up after ten.
_PATIENCE_SECONDS: Final = 8
_OLDEST_ROWS: Final = 50
_OPEN_PHASES: Final = sorted(records.OPEN_PHASES)
_HISTOGRAMS: Final = {
    Metric.TURN: ("a2a_turn_seconds", "How long turns ran."),
    Metric.FIRST_CHUNK: ("a2a_first_chunk_seconds", "From a turn's start to its first output."),
}


class Scrapes:
    """Answers at ``A2A_METRICS_PATH``."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._reading = Inquiry(_Reading)

    def answer(self) -> Response:
        try:
            reading = self._reading.ask(self._site.serving(check=False), _PATIENCE_SECONDS)
        except (StoreError, TimeoutError):
            return Response("The store is failing.\n", 503, content_type="text/plain")
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        headers = {"Cache-Control": "no-store"}
        return Response(encode(reading), headers=headers, content_type=content_type)


class _Reading(Collector):
    """Every metric, as the store had it when this was made."""

    def __init__(self, runtime: Runtime) -> None:
        agents, totals = sorted(runtime.agents), read_totals(runtime.store)
        self._families = [*_backlog(runtime.store, agents), *_counted(totals, agents)]

    def collect(self) -> list[core.Metric]:
        return self._families


def _backlog(store: Store, agents: list[str]) -> list[core.Metric]:
    def gauge(name: str, meaning: str, *labels: str) -> core.GaugeMetricFamily:
        return core.GaugeMetricFamily(name, meaning, labels=["agent", *labels])

    tasks = gauge("a2a_tasks", "Tasks that have not ended.", "phase")
    oldest = gauge("a2a_oldest_waiting_seconds", "The longest that a turn has waited to start.")
    owing = gauge("a2a_cleanups_owed", "Ended tasks with steps to undo or other tasks to cancel.")
    owed = gauge("a2a_webhooks_owed", "Webhooks with events that are still to be delivered.")
    given_up = gauge("a2a_webhooks_given_up", "Webhooks that failed for a day.")
    for agent in agents:
        for phase in _OPEN_PHASES:
            tasks.add_metric([agent, phase.name.lower()], store.count_in_phase(agent, phase))
        oldest.add_metric([agent], _longest_wait(store, agent))
        owing.add_metric([agent], sum(store.count_in_phase(agent, p) for p in records.OWING_PHASES))
        owed.add_metric([agent], store.webhooks.count_due(agent, 0, NEVER - 1))
        given_up.add_metric([agent], store.webhooks.count_due(agent, NEVER, NEVER))
    return [tasks, oldest, owing, owed, given_up]


def _longest_wait(store: Store, agent: str) -> float:
    since = now = records.now()
    for row in store.in_phase(agent, Phase.WAITING, None, _OLDEST_ROWS):
        if row.updated >= since:
            break
        # A task that was parked for days has waited only since it was woken.
        since = min(since, max(row.updated, int(store.note(row.id, notes.QUEUED) or 0)))
    return (now - since) / 1000


def _counted(totals: Totals, agents: list[str]) -> Iterator[core.Metric]:
    def counter(metric: Metric, name: str, meaning: str, **keys: list[str]) -> core.Metric:
        family = core.CounterMetricFamily(name, meaning, labels=["agent", *keys])
        for agent in agents:
            # Zeros too: a series that begins at 1 shows no increase.
            for key in next(iter(keys.values()), [""]):
                family.add_metric([agent, key], totals[Series(metric, agent)][key])
        return family

    states = [state.name.lower() for state in sorted(ENDED)]
    yield counter(Metric.ENDED, "a2a_tasks_ended", "Tasks that ended.", state=states)
    yield counter(
        Metric.RETRIES, "a2a_retries", "Work that was begun again.", of=["turn", "step", "cleanup"]
    )
    yield counter(
        Metric.TOKENS, "a2a_tokens", "Tokens of frameworks' models.", of=["input", "output"]
    )
    yield counter(Metric.WEBHOOK_FAILURES, "a2a_webhook_failures", "Failed posts to webhooks.")

    for metric, (name, meaning) in _HISTOGRAMS.items():
        family = core.HistogramMetricFamily(name, meaning, labels=["agent"])
        for agent in agents:
            family.add_metric([agent], *_histogram(metric, totals[Series(metric, agent)]))
        yield family
    buckets, seconds = _histogram(Metric.COMMIT, totals[Series(Metric.COMMIT)])
    yield core.HistogramMetricFamily(
        "a2a_commit_seconds", "How long commits took.", buckets, seconds
    )
    streams = totals[Series(Metric.STREAMS)].total()
    yield core.GaugeMetricFamily("a2a_open_streams", "Streams that callers have open.", streams)


def _histogram(
    metric: Metric, counts: Counter[str | float]
) -> tuple[list[tuple[str, float]], float]:
    bounds = BOUNDS[metric]
    running = accumulate(counts[bound] for bound in bounds)
    return list(zip(map(floatToGoString, bounds), running, strict=True)), counts[SUM] / MICROSECONDS
