"""Stands in for a board's `machine`. tests/board/test_stubs.py checks the calls themselves."""

import time

pins = {}
ports = {}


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
    IN, OUT, PULL_UP, PULL_DOWN, IRQ_RISING, IRQ_FALLING = 0, 1, 1, 2, 8, 4

    def __init__(self, number, mode=0, pull=0, value=None):
        if number == 47:
            raise ValueError("invalid pin")
        self.level = int(pull == 1) if value is None else value
        self.handler = None
        pins[number] = self

    def irq(self, handler, trigger=0, hard=False):
        self.handler, self.trigger = handler, trigger

    def value(self, level=None):
        if level is not None and level != self.level:
            self.level = level
            if self.handler and self.trigger & (8 if level else 4):
                self.handler(self)
        return self.level


class ADC:
    def __init__(self, pin):
        pass

    def read_u16(self):
        """A ramp, so that a sample tells when it was taken."""
        return time.now_us // 100 & 0xFFFF


class PWM:
    def __init__(self, pin, freq, duty_u16):
        pin.level, self.duty_u16 = duty_u16, pin.value


class UART:
    def __init__(self, number, **_):
        self.incoming = self.written = b""
        ports[number] = self

    def any(self):
        return len(self.incoming)

    def read(self, most=1024):
        data, self.incoming = self.incoming[:most], self.incoming[most:]
        return data or None

    def write(self, data):
        self.written += data

    def flush(self):
        pass
