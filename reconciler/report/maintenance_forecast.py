"""Formats the forecast of a MaintenancePlan for `plan`, as text and as JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich.text import Text

from reconciler.capacity.results import DrainObstacle, ExpectedBatch, MaintenanceForecast
from reconciler.core.objects import Json, Key
from reconciler.core.wording import count, short_list
from reconciler.report.text import line

_MAX_BATCHES = 10
_MAX_ROWS = 6  # of each sort: a batch's moves, its waits, and the stops
_LIVE_NOTE = "The scheduler picks the pods' nodes, and the next node starts as soon as one is done."
_OFFLINE_NOTE = (
    "Based on the repository only: where the pods run now is a guess, "
    "and all nodes are taken to be healthy and to run no other pods."
)


def forecast_title(forecast: MaintenanceForecast) -> str:
    """Return the title of a forecast's section. The name of a plan needs no escaping in Markdown."""
    cause = "started by this revision" if forecast.is_caused_by_revision else "not caused by this revision"
    return f"MaintenancePlan {forecast.name} ({cause})"


def forecast_phrase(forecasts: Sequence[MaintenanceForecast]) -> str:
    """Return what the plan's one-line summary says about maintenance."""
    nodes = count(sum(len(forecast.pending) for forecast in forecasts), "node")
    is_new = any(forecast.is_caused_by_revision for forecast in forecasts)
    phrase = f"starts maintenance of {nodes}" if is_new else f"maintenance has {nodes} left"
    stops = [stop.is_certain for forecast in forecasts for stop in forecast.stops]
    if not stops:
        return phrase
    return f"{phrase}, and {'would' if any(stops) else 'might'} stop"


def forecast_blocks(forecast: MaintenanceForecast, *, offline: bool) -> Iterator[list[Text]]:
    """Yield the blocks of a forecast's section. The stops come first, so that a long report keeps them."""
    work = ["drain", *(f"step {step}" for step in forecast.steps), "checks"]
    work += ["burn-in"] if forecast.has_burn_in else []
    summary = (
        f"Version {forecast.version}: {len(forecast.pending)} of {count(forecast.total, 'node')} to do, "
        f"with at most {forecast.max_unavailable} out of service at a time. Each node: {', '.join(work)}."
    )
    yield [line(summary)]
    if forecast.out_of_service:
        nodes = short_list([f"{node} ({reason})" for node, reason in forecast.out_of_service.items()])
        yield [line(f"Out of service now, which counts for maxUnavailable: {nodes}")]
    if forecast.stops:
        yield _limited([line((f"It {stop.as_stop()}", "red")) for stop in _merged(forecast.stops)], "stop")
    for number, batch in enumerate(forecast.batches[:_MAX_BATCHES], 1):
        yield _batch_rows(number, batch)
    if rest := _rest_rows(forecast):
        yield rest
    yield [line((_OFFLINE_NOTE if offline else _LIVE_NOTE, "dim"))]


def _batch_rows(number: int, batch: ExpectedBatch) -> list[Text]:
    note = " (in progress)" if batch.has_started else ""
    note += " (and possibly more nodes)" if batch.is_cut_short else ""
    rows = [line((f"Batch {number}: ", "bold"), short_list(batch.nodes), (note, "dim"))]
    if batch.awaits_room_from:
        jobs = short_list(list(map(str, batch.awaits_room_from)))
        rows.append(line(("  waits for ", "yellow"), f"free chips, until enough of {jobs} has finished"))
    routes: dict[tuple[Key, bool], Counter[str]] = defaultdict(Counter)
    for move in batch.moves:
        # A pod on another node moves only with its eviction group, and may get the same node again.
        stays = move.node == move.destination
        route = f"restarted on {move.node}" if stays else f"{move.node} → {move.destination}"
        routes[move.workload, bool(move.stops_first)][route] += 1
    moves = [
        line(
            ("  moves     ", "yellow"),
            f"{workload}: ",
            short_list([f"{count(pods, 'pod')} {route}" for route, pods in pods_by_route.items()]),
            (" (evicted first)" if stops_first else " (replacement first)", "dim"),
        )
        for (workload, stops_first), pods_by_route in routes.items()
    ]
    return [*rows, *_limited(moves, "workload"), *_wait_rows(batch.waits)]


def _wait_rows(waits: Sequence[DrainObstacle]) -> list[Text]:
    rows = [
        line(
            ("  waits for ", "yellow"),
            f"{wait.workload} on {wait.node} to finish",
            (f": {wait.reason}", "dim"),
        )
        for wait in _merged(waits)
    ]
    return _limited(rows, "job")


def _rest_rows(forecast: MaintenanceForecast) -> list[Text]:
    """Return the rows about the nodes that no batch in the text has."""
    rows = []
    if hidden := forecast.batches[_MAX_BATCHES:]:
        nodes = short_list([node for batch in hidden for node in batch.nodes])
        moves = count(sum(len(batch.moves) for batch in hidden), "move")
        last = f" to {len(forecast.batches)}" if len(hidden) > 1 else ""
        rows.append(
            line(
                (f"Batch {_MAX_BATCHES + 1}{last}: ", "bold"), f"{nodes}, with {moves}; `-o json` lists them"
            )
        )
        rows += _wait_rows([wait for batch in hidden for wait in batch.waits])
    if forecast.later_nodes:
        later = (
            f"{count(len(forecast.later_nodes), 'more node')}, whose order, moves and room are not forecast"
        )
        rows += [line(("Later: ", "bold"), later), *_wait_rows(forecast.later_waits)]
    if unreached := forecast.unreached_nodes:
        rows.append(line(("Not reached: ", "bold"), short_list(unreached)))
    return rows


def _merged(obstacles: Sequence[DrainObstacle]) -> list[DrainObstacle]:
    """Return one obstacle for each workload and reason, which names all its nodes."""
    nodes = defaultdict(list)
    for obstacle in obstacles:
        nodes[obstacle.workload, obstacle.reason, obstacle.is_certain].append(obstacle.node)
    return [DrainObstacle(short_list(names), *cause) for cause, names in nodes.items()]


def _limited(rows: list[Text], noun: str) -> list[Text]:
    if len(rows) <= _MAX_ROWS:
        return rows
    return [
        *rows[: _MAX_ROWS - 1],
        line((f"  … and {count(len(rows) - _MAX_ROWS + 1, f'more {noun}')}", "dim")),
    ]


def forecast_json(forecast: MaintenanceForecast) -> Json:
    """Return a forecast as JSON."""
    return {
        "name": forecast.name,
        "version": forecast.version,
        "causedByRevision": forecast.is_caused_by_revision,
        "total": forecast.total,
        "done": forecast.total - len(forecast.pending),
        "maxUnavailable": forecast.max_unavailable,
        "steps": list(forecast.steps),
        "burnIn": forecast.has_burn_in,
        "outOfService": [
            {"node": node, "reason": reason} for node, reason in forecast.out_of_service.items()
        ],
        "batches": list(map(_batch_json, forecast.batches)),
        "later": {
            "nodes": list(forecast.later_nodes),
            "waits": list(map(_obstacle_json, forecast.later_waits)),
        },
        "stops": [_obstacle_json(stop) | {"certain": stop.is_certain} for stop in forecast.stops],
        "notReached": forecast.unreached_nodes,
    }


def _batch_json(batch: ExpectedBatch) -> Json:
    moves = [
        {
            "workload": _workload_json(move.workload),
            "pod": move.pod or None,
            "from": move.node,
            "to": move.destination,
            "replaceFirst": not move.stops_first,
            "reason": move.stops_first,
        }
        for move in batch.moves
    ]
    return {
        "nodes": list(batch.nodes),
        "inProgress": batch.has_started,
        "moves": moves,
        "waits": list(map(_obstacle_json, batch.waits)),
        "waitsForRoom": list(map(_workload_json, batch.awaits_room_from)),
    }


def _obstacle_json(obstacle: DrainObstacle) -> Json:
    workload = _workload_json(obstacle.workload) if obstacle.workload else None
    return {"node": obstacle.node or None, "workload": workload, "reason": obstacle.reason}


def _workload_json(key: Key) -> Json:
    return {"kind": key.kind, "namespace": key.namespace, "name": key.name}
