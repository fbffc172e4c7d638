"""The shop floor's press on an emulated board, shaken from outside."""

from tests.edge.agent.bench import SHOPFLOOR
from tests.firmware.bridged import add_bridged
from wellhead.cloud.language import compile_policy

NAME = "press-1"
CALM, SHAKING = 0.1, 0.25  # of the ADC's range, which the device file scales to 2
_STREAM = '[streams.vibration]\ndriver = "adc"\npin = 26\nrate = {}\noffset = -1\nscale = 2\n'


class Press:
    """`link` is "usb", "wifi" or "tls"."""

    def __init__(self, site, link, hertz=10_000, **options):
        self.site, self.hertz = site, hertz
        if link == "usb":
            self.pico = add_bridged(site, NAME, _STREAM.format(hertz), **options).pico
        else:
            self.pico = site.add_board(NAME, _STREAM.format(hertz), tls=link == "tls", **options)
        self.shake(CALM)
        site.run_until(lambda: site.device(NAME)["online"])

    def shake(self, amplitude):
        self.pico.adc_sine(26, 50, amplitude)

    def floor(self, window_ms=100):
        """The shop floor's policy, with the level read at the stream's full rate."""
        text = SHOPFLOOR.replace("10kHz", "1kHz").replace("1kHz", f"{self.hertz}Hz")
        return text.replace("window 100ms", f"window {window_ms}ms")

    def push(self, text):
        self.site.push("p", text)
        digest = compile_policy(text, name="p").digest
        self.site.run_until(lambda: self.heartbeat["plans"].get("p", {}).get("digest") == digest)

    def attend(self, seconds):
        """An operator stands by for that long."""
        for _ in range(seconds):
            self.site.aggregator.post("operator", [{"device": NAME}], self.site.now)
            self.site.run(1000)

    @property
    def heartbeat(self):
        return self.site.aggregator.downlink.last_seen(NAME).heartbeat

    def gaps(self, since_ms=0):
        gaps = self.site.history.gaps(None, None, None, None)
        return [gap for gap in gaps if gap.is_open or gap.to_t > since_ms * 1000]

    def shortages(self):
        counters = self.heartbeat["counters"]
        return {name: count for name, count in counters.items() if name.startswith("out_of_")}
