"""A pin as an output that shows no level but those asked for, from its claim to its release.

gpiozero's own outputs are claimed low and then set, which pulses one that is active low. Through
lgpio they also cut PWM to whole percent, and are left floating at exit.
"""

from importlib import import_module
from typing import Any

import gpiozero


def _made_by(factory: Any, name: str) -> bool:
    """By name, since a factory's module can be imported only where its library is."""
    return any(kind.__name__ == name for kind in type(factory).__mro__)


def claim(number: int, duty: float, hz: int) -> Any:
    """A device with `drive(duty)`. A duty is the share of time for which the pin is high."""
    gpiozero.Device.ensure_pin_factory()
    kind = _Line if _made_by(gpiozero.Device.pin_factory, "LGPIOFactory") else _Pin
    return kind(number, duty, hz)


class _Line(gpiozero.Device):  # type: ignore[misc]
    """Straight through lgpio. gpiozero only finds the chip, and keeps other users off the pin."""

    def __init__(self, number: int, duty: float, hz: int) -> None:
        self._handle = None
        super().__init__()
        self._lgpio = lgpio = import_module("lgpio")
        self._number, self._hz = number, hz
        self._duty: float = round(duty)
        self.pin_factory.reserve_pins(self, number)
        try:
            self._handle = lgpio.gpiochip_open(self.pin_factory.chip)
            # Some kernels make a released pin an input. The pull then keeps it on the safe side.
            pull = lgpio.SET_PULL_UP if self._duty else lgpio.SET_PULL_DOWN
            lgpio.gpio_claim_output(self._handle, number, self._duty, pull)
        except BaseException:
            self.close()
            raise

    def drive(self, duty: float) -> None:
        if 0 < duty < 1:
            self._lgpio.tx_pwm(self._handle, self._number, self._hz, 100 * duty)
        elif duty != self._duty:
            if 0 < self._duty < 1:  # a new duty would wait for the end of the cycle
                self._lgpio.tx_pwm(self._handle, self._number, 0, 0)
                self._duty = -1
            self._lgpio.gpio_write(self._handle, self._number, int(duty))
        self._duty = duty

    @property
    def closed(self) -> bool:
        return self._handle is None

    def close(self) -> None:
        if self._handle is not None:
            if 0 < self._duty < 1:  # pulses end with this process, at whatever level they have
                self.drive(round(self._duty))
            self._lgpio.gpiochip_close(self._handle)
            self._handle = None
        if getattr(self, "pin_factory", None):
            self.pin_factory.release_all(self)


class _Pin(gpiozero.GPIODevice):  # type: ignore[misc]
    """Through any other of gpiozero's factories."""

    def __init__(self, number: int, duty: float, hz: int) -> None:
        super().__init__(number)
        self._hz = hz
        pin, factory, level = self.pin, self.pin_factory, round(duty)
        # These two would switch the direction first, and show the level that was last latched.
        if _made_by(factory, "PiGPIOFactory"):
            factory.connection.write(number, level)
        elif _made_by(factory, "NativeFactory"):
            factory.mem[pin._set_offset if level else pin._clear_offset] = 1 << number % 32
        pin.output_with_state(level)

    def drive(self, duty: float) -> None:
        # PWM starts low, so it is not started until the pin has to be low part of the time.
        if 0 < duty < 1 and self.pin.frequency is None:
            self.pin.frequency = self._hz
        self.pin.state = duty
