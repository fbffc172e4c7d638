"""Joins an emulated Pico to a site's broker, through the bridge's own state machine.

def test_light(site):
    bridge = add_bridged(site, "shed", '[streams.light]\\ndriver = "adc"\\npin = 26\\nrate = 100')
    with bridge.pico.measure() as used:
        site.run(1000)
"""

import tomllib

from wellhead.edge.bridge.config import read_boards
from wellhead.edge.bridge.session import Connect, Disconnect, Publish, Say, Session, Write
from wellhead.protocol import topics

USB = '[link]\nvia = "serial"\n'
UART = USB + "uart = 0\ntx = 0\nrx = 1\n"


def add_bridged(site, name, tables="", link=USB, **options):
    """A plain Pico, flashed and online. `options` are those of `add_board`."""
    bridge = Bridge(site, site.add_board(name, f"{tables}\n{link}", **options))
    site.run_until(lambda: site.device(name)["online"])
    return bridge


class Bridge:
    """`pico.file` says which port it is on. Set `to_board` or `from_board` to damage the bytes."""

    def __init__(self, site, pico):
        self.site, self.pico = site, pico
        self.boards = read_boards([pico.file])
        (self.name,) = self.boards
        uart = tomllib.loads(pico.file.read_text())["link"].get("uart")
        self.port = pico.usb if uart is None else pico.uart[uart]
        self.to_board = self.from_board = lambda data: data
        self.said = []
        self._trouble = self._will = None
        self.start()
        site.parts.append(self._serve)
        site.broker.subscribe(topics.down(self.name), self._deliver)

    @property
    def log(self):
        return "\n".join(self.said)

    def start(self):
        self.port.read()
        self.session = Session("tty", self.boards, self.site.now_ms)

    def stop(self):
        self._carry_out(self.session.close("the bridge has stopped"))
        self.session = None

    def kill(self):
        """The board is told nothing, and the broker publishes the will."""
        if self._will:
            self.site.broker.publish(topics.up(self.name), self._will, self.site.now_ms)
        self.session = self._will = None

    def set_broker(self, trouble):
        """Why the broker is away, or None when it is back."""
        self._trouble = trouble
        self._carry_out(self.session.broker(trouble, self.site.now_ms))

    def _serve(self, now_ms):
        if self.session:
            self._carry_out(self.session.read(self.from_board(self.port.read()), now_ms))

    def _deliver(self, message):
        if self._will and not self._trouble:
            self._carry_out(self.session.deliver(message.payload, self.site.now_ms))

    def _carry_out(self, effects):
        for effect in effects:
            match effect:
                case Write(data):
                    self.port.write(self.to_board(data))
                case Publish(topic, payload) if not self._trouble:
                    self.site.broker.publish(topic, payload, self.site.now_ms)
                case Connect(_, will):
                    self._will = will
                case Disconnect():
                    self._will = None
                case Say(line):
                    self.said.append(line)
        if self._will and any(isinstance(effect, Connect) for effect in effects):
            self.set_broker(self._trouble)
