"""gpiozero's real lgpio factory, over a stand-in for lgpio that notes what each pin does."""

import sys
import types

import gpiozero
import pytest

from wellhead.edge.pi import output_record
from wellhead.edge.pi.first_aid import make_safe
from wellhead.edge.pi.table import ConfigError


class Lgpio(types.ModuleType):
    SET_PULL_UP, SET_PULL_DOWN, SET_PULL_NONE = 32, 64, 128
    RISING_EDGE, FALLING_EDGE, BOTH_EDGES = 1, 2, 3
    error = OSError

    def __init__(self):
        super().__init__("lgpio")
        self.seen, self.flags, self.pulsing = [], None, False

    def gpiochip_open(self, chip):
        return 1

    def gpiochip_close(self, handle):
        assert not self.pulsing, "the pin would stay wherever its cycle had come to"

    def gpio_get_mode(self, handle, pin):
        return 0 if self.seen[-1] == "floating" else 2

    def gpio_claim_input(self, handle, pin, flags=0):
        self.seen.append("floating")

    def gpio_claim_output(self, handle, pin, level=0, flags=0):
        self.seen.append(level)
        self.flags = flags

    def gpio_write(self, handle, pin, level):
        assert not self.pulsing, "the next pulse would undo it"
        self.seen.append(level)

    def tx_pwm(self, handle, pin, hz, percent):
        if not (hz or self.pulsing):
            raise self.error("bad PWM micros")
        self.pulsing = bool(hz)
        if hz:
            self.seen.append(f"{percent:.4g}%")


@pytest.fixture
def lgpio(monkeypatch):
    monkeypatch.setitem(sys.modules, "lgpio", Lgpio())
    from gpiozero.pins.lgpio import LGPIOFactory

    monkeypatch.setattr(LGPIOFactory, "_get_revision", lambda _: 0xC03111)
    monkeypatch.setattr(gpiozero.Device, "pin_factory", LGPIOFactory(0))
    yield sys.modules["lgpio"]
    gpiozero.devices._devices_shutdown()
    del sys.modules["gpiozero.pins.lgpio"]


def output(site, more):
    from wellhead.edge.pi.drivers import gpio

    return gpio.make_output(
        site.read(f'[outputs.o]\ndriver = "gpio"\npin = 17\n{more}').outputs["o"]
    )


@pytest.mark.parametrize("safe", [False, 0])
@pytest.mark.parametrize("invert", [False, True])
def test_a_pin_shows_only_its_safe_level_from_start_to_exit(site, lgpio, safe, invert):
    pin = output(site, f"safe = {safe}\ninvert = {invert}".lower())
    pin.write(safe)
    gpiozero.devices._devices_shutdown()
    assert set(lgpio.seen) == {invert}
    assert lgpio.flags == (lgpio.SET_PULL_UP if invert else lgpio.SET_PULL_DOWN)


@pytest.mark.parametrize(
    ("invert", "seen"), [("false", [0, "29%", "0.5%", 0]), ("true", [1, "71%", "99.5%", 1])]
)
def test_pwm_keeps_its_fractions_and_stops_at_once(site, lgpio, invert, seen):
    pin = output(site, f"safe = 0\ninvert = {invert}")
    for value in (0, 0.29, 0.005, 0):
        pin.write(value)
    assert lgpio.seen == seen


def test_pwm_that_is_safe_part_way_ends_at_the_nearer_level(site, lgpio):
    pin = output(site, "safe = 0.8")
    pin.write(0.8)
    gpiozero.devices._devices_shutdown()
    assert lgpio.seen == [1, "80%", 1]


def test_a_pin_has_one_user(site, lgpio):
    first = output(site, "safe = false")
    first.write(False)
    with pytest.raises(gpiozero.GPIOPinInUse):
        output(site, "safe = true").write(True)
    with pytest.raises(gpiozero.GPIOPinInUse):
        gpiozero.Button(17)
    assert lgpio.seen == [0]


@pytest.mark.parametrize("wiring", ["bus = 1", "select = 2"])
def test_an_adc_is_refused_where_gpiozero_has_no_spi(site, wiring):
    with pytest.raises(ConfigError, match=r"`bus`|`select`"):
        site.read(f'[streams.s]\ndriver = "adc"\nrate = 1\n{wiring}')


def test_an_output_that_was_renamed_after_a_kill_gives_up_its_pin(lgpio, tmp_path):
    table = {"driver": "gpio", "pin": 17, "safe": False, "invert": True}
    (tmp_path / "a.state").mkdir()
    output_record.write(tmp_path / "a.state", "a", {"old": table})
    path = tmp_path / "a.toml"
    path.write_text('device = "a"\n[outputs.new]\ndriver="gpio"\npin=17\nsafe=false\ninvert=true')
    outputs = make_safe([path])[path]
    assert lgpio.seen == [1, 1] and outputs.latches["new"].fault is None
    assert output_record.read(tmp_path / "a.state") == ("a", {"new": table})
    assert outputs.close(0) == [] and output_record.read(tmp_path / "a.state") == (None, {})
