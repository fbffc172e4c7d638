"""gpiozero's mock pins, and a converter on its mock SPI bus."""

import gc

import gpiozero
import pytest
from gpiozero.pins.mock import MockFactory, MockPin, MockPWMPin, MockSPIDevice

from tests.edge.agent.bench import planned

INPUT = '[streams.s]\ndriver = "gpio"\npin = 4\n'
RELAY = '[outputs.relay]\ndriver = "gpio"\npin = 17\n'


@pytest.fixture
def pins(monkeypatch, site):
    factory = MockFactory(pin_class=MockPWMPin)
    monkeypatch.setattr(gpiozero.Device, "pin_factory", factory)
    yield factory
    site.close()


def test_a_pulse_under_the_lock_out_then_a_real_press(site, pins):
    site.start(INPUT + 'pull = "down"\ndebounce = "100ms"')
    site.records(1)
    for level in (True, False, True, False):
        pins.pin(4).drive_high() if level else pins.pin(4).drive_low()
    site.records(3)
    pins.pin(4).drive_high()
    assert [record["value"] for record in site.records(4)] == [False, True, False, True]
    assert site.results[2][1] - site.results[1][1] >= 50_000


@pytest.mark.parametrize(
    ("wiring", "level"),
    [('pull = "up"', True), ('pull = "up"\ninvert = true', False), ("rate = 50", False)],
)
def test_the_value_is_the_level_unless_inverted(site, pins, wiring, level):
    site.start(INPUT + wiring)
    assert site.records(1) == [{"value": level}]


def test_every_pulse_is_counted(site, pins):
    site.start(INPUT + "count = true\nrate = 20")
    site.records(1)
    for _ in range(500):
        pins.pin(4).drive_high()
        pins.pin(4).drive_low()
    site.until(lambda: sum(site.column()) >= 500 and site.column()[-1] == 0)
    assert sum(site.column()) == 500


def test_an_interlock_with_no_network_and_a_relay_that_is_active_low(site, pins):
    site.start(INPUT + RELAY + "safe = false\ninvert = true", "r = s |> actuate relay = not value")
    relay = pins.pin(17)
    site.device.link("the cable is out")
    site.until(lambda: not relay.state)
    pins.pin(4).drive_high()
    site.until(lambda: relay.state)
    pins.pin(4).drive_low()
    site.until(lambda: not relay.state)
    site.close()
    assert [change.state for change in relay.states][-5:] == [True, False, True, False, True]


def test_an_edge_that_was_never_told_is_found(site, pins):
    site.start(INPUT + 'pull = "down"')
    site.records(1)
    pins.pin(4)._change_state(True)
    assert site.records(2)[1] == {"value": True}


def test_pwm_keeps_to_its_limits(site, pins):
    site.start(INPUT + RELAY + "safe = 0\nmax = 0.6", "r = s |> actuate relay = 5")
    site.until(lambda: site.heartbeat["outputs"]["relay"]["value"])
    assert (pins.pin(17).state, pins.pin(17).frequency) == (0.6, 100)


def test_a_pin_that_is_busy_is_reported_and_taken_when_free(site, pins):
    with gpiozero.Button(4):
        site.start(INPUT)
        site.until(lambda: "already in use" in site.fault())
    site.until(lambda: site.results and not site.fault())


class Mcp3008(MockSPIDevice):
    def on_bit(self):
        request = self.rx_buf[self.rx_buf.index(True) :] if True in self.rx_buf else []
        if len(request) == 5:  # start, single-ended, three bits of channel
            channel = int("".join(str(int(bit)) for bit in request[2:]), 2)
            self.tx_word({5: 512}.get(channel, 0), 12)


@pytest.mark.filterwarnings("ignore")
def test_two_channels_of_an_adc_that_rules_start_and_stop(site, pins):
    pins.pin_class = MockPin
    adc = '[streams.{}]\ndriver = "adc"\nchannel = {}\nrate = 100\n'
    five, one = (
        "r = s at 50Hz |> map {five: value} |> store\n",
        "q = t |> map {one: value} |> store",
    )
    with Mcp3008(11, 10, 9, 8):
        site.start(adc.format("t", 1) + adc.format("s", 5) + "scale = 100\noffset = -50", five)
        site.records(1)
        assert site.device.agent.sampler.drivers["s"].period_us == 20_000
        site.send("remove", policy="p")
        site.until(lambda: not site.heartbeat["plans"])
        site.send("plan", **planned(five))
        site.records(len(site.results) + 2)
        gc.collect()
        site.send("plan", **planned(five + one))
        site.until(lambda: len(site.column("one")) > 30)
        site.close()
    assert {round(value) for value in site.column("five")} == {115}
    assert max(site.column("one")) < 0.01
