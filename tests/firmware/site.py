"""Emulated boards and a real aggregator, whose clocks move in step.

def test_light(site):
    pico = site.add_board("shed", '[streams.light]\\ndriver = "adc"\\npin = 26\\nrate = 100')
    site.push("p", "dark = light |> window 1s {level: mean(value)} |> store")
    site.run_until(lambda: site.rows("p", "dark"))
"""

import random

from tests.firmware.flashing import flashed_image
from tests.firmware.network import AIR, HOST, Network, certificate_folder
from tests.firmware.pico import SEED, BoardError, Pico
from wellhead.cloud.views.devices import device_view
from wellhead.simulator.virtual.site import Site

_SHARED_STEP_MS = 5


class BoardSite(Site):
    def __init__(self, folder, **options):
        super().__init__(folder, **options)
        self.folder = folder
        self.boards = {}  # each Pico, and the site's time at its time 0
        self.parts = []  # each is called with `now_ms` before and after every step of the boards
        self.longest_step_ms = 50
        self.chance = random.Random(SEED)

    def restart(self):
        super().restart()
        self.aggregator._random_bytes = self._random.randbytes  # so that keys, and images, recur

    def close(self):
        for pico in self.boards:
            pico.close()
        super().close()

    def enroll(self, name, tables="", tls=False, tags=None, host=HOST, files=None):
        """Gives its device file, with `files` beside it, and [wifi] unless `tables` has [link]."""
        key = self.aggregator.enroll(name, tags or {}, "test", self.now)
        text = f'format = 1\ndevice = "{name}"\nkey = "{key.hex()}"\n'
        text += f'broker = "{"mqtts" if tls else "mqtt"}://{host}"\n'
        if tls:
            text += f'ca = """\n{(certificate_folder() / "ca.crt").read_text()}"""\n'
        text += tables
        if "[link]" not in tables and "[wifi]" not in tables:
            text += f'\n[wifi]\nssid = "{AIR["ssid"]}"\npassword = "{AIR["password"]}"\n'
        (self.folder / name).mkdir()
        for path, content in {f"{name}.toml": text, **(files or {})}.items():
            (self.folder / name / path).write_text(content)
        return self.folder / name / f"{name}.toml"

    def add_board(self, name, tables="", model=None, heap_bytes=None, has_dma=True, **options):
        """Enroll it, flash it and power it on. It is a Pico W unless `tables` has [link]."""
        model = model or ("pico" if "[link]" in tables else "picow")
        file = self.enroll(name, tables, **options)
        image = flashed_image(model, file, heap_bytes, has_dma)
        self.run(self.chance.randrange(1000))  # windows end by the site's clock, not the board's
        pico = self.join(Pico(model, image, heap_bytes, SEED))
        pico.file = file
        return pico

    def join(self, pico):
        """Run it in step from now on. A Pico W gets its `network`."""
        self.boards[pico] = start_ms = self.now_ms - int(pico.now_ms)
        if pico.model == "picow":
            pico.network = Network(pico, self.broker, lambda: start_ms + int(pico.now_ms))
            self.parts.append(lambda _: pico.network.serve())
        return pico

    def run(self, ms):
        end_ms = self.now_ms + ms
        super().run(0)
        while self.now_ms < end_ms:
            self._step(end_ms)

    def run_until(self, condition, within_ms=30_000):
        end_ms = self.now_ms + within_ms
        super().run(0)
        while not (found := condition()):
            if self.now_ms >= end_ms:
                consoles = "\n".join(pico.console[-2000:] for pico in self.boards)
                raise BoardError(f"waited {within_ms} ms. The consoles have:\n{consoles}")
            self._step(end_ms)
        return found

    def _step(self, end_ms):
        """To the next thing that is due. A lone board ends the step by sending anything."""
        self._serve_parts()
        is_alone = len(self.boards) == 1
        longest_ms = self.longest_step_ms if is_alone else _SHARED_STEP_MS
        dues = [end_ms, self.now_ms + longest_ms, self.broker.due_ms()]
        dues.append(None if self.is_down else self._tick_due_ms)
        until_ms = max(self.now_ms + 1, min(due for due in dues if due is not None))
        for pico, start_ms in self.boards.items():
            pico.run_to(until_ms - start_ms, until_output=is_alone)
            until_ms = min(until_ms, start_ms + int(pico.now_ms))
        super().run(max(0, until_ms - self.now_ms))
        self._serve_parts()

    def _serve_parts(self):
        for part in self.parts:
            part(self.now_ms)

    def push(self, name, text, files=None):
        return self.aggregator.push(name, text, files or {}, "test", self.now)

    def rows(self, policy, rule):
        return list(self.history.rows(policy, rule))

    def device(self, name):
        """What `wellhead devices` is told of it."""
        return device_view(self.aggregator, self.aggregator.state.devices[name])
