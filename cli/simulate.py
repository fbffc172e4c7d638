"""`wellhead simulate`: many simulated devices for aggregators that are already running."""

import gc
import sys
from contextlib import closing
from functools import partial
from typing import Annotated, Any

import typer

from wellhead.cli.connect import DataOptions, JsonOption, connect_group, refusals
from wellhead.cli.demo import WORLD_HELP, SeedOption, stop_on_signal
from wellhead.cli.output import fail, print_json, wants_json

_MAX_CONNECTIONS = 500  # under the usual limit of 1,024 open files


def simulate(
    world: Annotated[str, typer.Argument(help=WORLD_HELP)],
    devices: Annotated[
        int | None, typer.Option(min=1, max=100_000, help="Default: as many as its demo has.")
    ] = None,
    seconds: Annotated[
        int | None, typer.Option(min=1, help="How long they run. Default: until Ctrl-C.")
    ] = None,
    seed: SeedOption = 1,
    per_connection: Annotated[
        int, typer.Option(min=1, help="Devices that share one MQTT connection.")
    ] = 1000,
    heartbeat: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=600,
            help="Seconds between a device's heartbeats. Default: 5, rising to 50 at 10,000.",
        ),
    ] = None,
    broker: Annotated[
        str | None,
        typer.Option(metavar="mqtt://HOST:PORT", help="Default: the one the aggregator names."),
    ] = None,
    data: DataOptions = None,
    as_json: JsonOption = False,
) -> None:
    """Enroll a world's devices with a running aggregator, push its policy, and feed it."""
    from wellhead.cloud.model.broker import BrokerAddress
    from wellhead.simulator.worlds.catalogue import find
    from wellhead.simulator.worlds.load import Load, usual_heartbeat_s
    from wellhead.simulator.worlds.spread_stage import SpreadStage

    with refusals():
        chosen = find(world)(seed, devices)
        address = BrokerAddress.parse(broker) if broker else None
    if chosen.devices > per_connection * _MAX_CONNECTIONS:
        fail(f"that takes over {_MAX_CONNECTIONS} connections; raise --per-connection")
    heartbeat_ms = round((heartbeat or usual_heartbeat_s(chosen.devices)) * 1000)
    gc.set_threshold(100_000, 50)  # else the collector keeps walking every agent
    show = partial(print, file=sys.stderr, flush=True)
    with (
        connect_group(data) as group,
        closing(SpreadStage(group, show, stop_on_signal(), address, heartbeat_ms)) as stage,
    ):
        load = Load(chosen, stage)
        load.start(per_connection)
        for report in load.reports(seconds, every_s=5 if chosen.devices <= 1000 else 15):
            if wants_json(as_json):
                print_json(report)
            else:
                print(_line(report))
            sys.stdout.flush()


def _line(report: dict[str, Any]) -> str:
    states = ", ".join(f"{count:,} {state}" for state, count in report["states"].items())
    parts = [
        report["error"] or states,
        f"{report['messages_a_second']:,} messages/s, {report['bytes_a_second'] / 1000:,.1f} kB/s",
        f"{report['unacknowledged']:,} frames unacknowledged",
    ]
    if report["gaps"]:
        parts.append(f"{report['gaps']:,} gaps")
    if report["not_sent"]:
        parts.append(f"{report['not_sent']:,} messages not sent")
    if report["simulator_behind_ms"] > 1000:
        parts.append(f"the simulator is {report['simulator_behind_ms'] / 1000:.0f} s behind")
    return f"{report['seconds']:6.0f} s  {'; '.join(parts)}"
