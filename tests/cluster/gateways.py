"""Real agents that pass on the fixes of many vehicles: `python -m … GATEWAYS VEHICLES RATE`."""

import gc
import sys
import threading
from contextlib import closing
from functools import partial

from wellhead.cloud.client.group import Group
from wellhead.cloud.client.naming import named
from wellhead.edge.agent.driver import Driver
from wellhead.simulator.worlds.spread_stage import SpreadStage
from wellhead.simulator.worlds.stage import Member


class Fixes(Driver):
    """The n-th fix since the epoch is a function of n, so that what is stored can be checked."""

    fields = ["vehicle", "lat", "lon", "kmh"]  # noqa: RUF012
    buffers = True

    def __init__(self, first, vehicles, rate):
        self._first, self._vehicles, self._step_us = first, vehicles, 1_000_000 // rate
        self._n = None

    def start(self, t, rates_uhz, fields):
        self._n = self._n or t // self._step_us + 1

    def shift(self, delta_us):
        self._n = self._n and self._n + delta_us // self._step_us

    def due(self):
        return self._n and self._n * self._step_us

    def read(self, device, until, limit):
        numbers = range(self._n, min(until // self._step_us + 1, self._n + limit))
        self._n = numbers.stop
        records = [
            {
                "device": device,
                "vehicle": self._first + n % self._vehicles,
                "lat": round(41 + n * 7919 % 100_000 / 1e5, 5),
                "lon": round(-8 + n * 104_729 % 100_000 / 1e5, 5),
                "kmh": n * 31 % 120,
            }
            for n in numbers
        ]
        return [n * self._step_us for n in numbers], records


def main(gateways, vehicles, rate):
    def drivers(number):
        return {"gps": Fixes(number * vehicles // gateways, vehicles // gateways, rate // gateways)}

    gc.set_threshold(100_000, 50)
    members = [Member(f"gateway-{n}", {}, partial(drivers, n)) for n in range(gateways)]
    with closing(SpreadStage(Group(named(None)), print, threading.Event())) as stage:
        for first in range(0, gateways, 60):
            stage.add(members[first : first + 60])
        print("ready", flush=True)
        while True:
            stage.wait(1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
