"""Stands in for a board's `machine`. tests/board/test_stubs.py checks the calls themselves."""

import time

pins = {}


def reset():
    raise SystemExit("reset")


class Timer:
    PERIODIC = 1

    def __init__(self, number):
        pass

    def init(self, callback, period, mode=PERIODIC, tick_hz=1000):
        self.period = 1_000_000 * period // tick_hz
        self.due, self.callback = time.now_us + self.period, callback
        time.timers.append(self)

    def deinit(self):
        if self in time.timers:
            time.timers.remove(self)


class WDT:
    def __init__(self, timeout):
        WDT.timeout_ms = timeout

    def feed(self):
        WDT.fed_us = time.now_us


class RTC:
    def datetime(self, parts):
        RTC.set_to = parts


class Pin:
    IN, OUT, PULL_UP, PULL_DOWN = 0, 1, 1, 2

    def __init__(self, number, mode=0, pull=0, value=None):
        if number == 47:
            raise ValueError("invalid pin")
        self.level = int(pull == 1) if value is None else value
        pins[number] = self

    def value(self, level=None):
        if level is not None:
            self.level = level
        return self.level


class Counter:
    """An ESP32's. A test adds to `edges`."""

    RISING, FALLING = 1, 2

    def __init__(self, number, src, edge=RISING, filter_ns=0):
        Counter.edges, Counter.wiring = 1, (number, edge)  # its pull-up has made an edge
        src.level = 1

    def value(self, value):
        edges, Counter.edges = Counter.edges, value
        return edges

    def deinit(self):
        Counter.wiring = None


class UART:
    """Only imported."""


class ADC:
    def __init__(self, pin):
        pass

    def read_u16(self):
        """A ramp, so that a sample tells when it was taken."""
        return time.now_us // 100 << 4 & 0xFFFF
