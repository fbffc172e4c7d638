"""Joins the Wi-Fi network, and joins it again with backoff. Sampling goes on meanwhile."""

import machine
import network

from wellhead.edge.micropython.ticks import unix_us

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_JOIN_MS = 15_000
_FIRST_PAUSE_MS = 1000
_LONGEST_PAUSE_MS = 60_000
_NTP_RETRY_MS = 60_000


class WiFi:
    say: "Callable[[str, str], None]"  # the link sets these, once there is an agent
    before_look_up: "Callable[[str], None]"

    def __init__(self, config: "dict[str, Any]") -> None:
        # A board wakes in 2000 or 2021, when no certificate was valid yet.
        if unix_us() < config["flashed_s"] * 1_000_000:
            machine.RTC().datetime(tuple(config["flashed_on"]))
        self._options = config["wifi"]
        self._ntp = self._options["ntp"]
        self._ntp_due_ms = 0
        self._station: Any = None
        self._joining = self._up = False
        self._due_ms = 0
        self._pause_ms = _FIRST_PAUSE_MS
        try:
            self._switch_on()
        except (OSError, RuntimeError):  # joining tries again, and says why it cannot
            pass

    def is_up(self, tick_ms: int) -> bool:
        """Call it every turn: it does the joining too."""
        try:
            up = bool(self._station and self._station.isconnected())
            if up != self._up or (not up and tick_ms >= self._due_ms):
                self._change(up, tick_ms)
        except (OSError, RuntimeError) as error:  # an ESP32 raises both
            self._pause(tick_ms, repr(error))
        if self._ntp and self._up and tick_ms >= self._ntp_due_ms:
            self._ntp_due_ms = tick_ms + _NTP_RETRY_MS
            self._set_calendar()
        return self._up

    def _set_calendar(self) -> None:
        """Only for judging certificates. Events get their time from the aggregator."""
        try:
            import ntptime

            self.before_look_up(self._ntp)
            ntptime.host = self._ntp
            ntptime.settime()
            self._ntp = None
        except (OSError, OverflowError, ImportError) as error:
            self.say("ntp", f"no time from {self._ntp}: {error}")

    def _change(self, up: bool, tick_ms: int) -> None:
        if up:
            self._up, self._joining, self._pause_ms = True, False, _FIRST_PAUSE_MS
            self.say("wifi", "joined " + self._options["ssid"])
        elif self._up or self._joining:
            self._give_up(tick_ms)
        else:
            self._switch_on()
            self._station.connect(self._options["ssid"], self._options["password"])
            self._joining, self._due_ms = True, tick_ms + _JOIN_MS

    def _switch_on(self) -> None:
        if self._options["country"]:
            network.country(self._options["country"])
        station = network.WLAN(network.STA_IF)
        station.active(True)
        station.config(pm=network.WLAN.PM_NONE)  # a dozing radio delays leases and acks
        self._station = station

    def _give_up(self, tick_ms: int) -> None:
        station: network.WLAN = self._station
        status = station.status()
        station.disconnect()  # else the port goes on trying, at its own pace
        if self._up:
            self._pause(tick_ms, "the connection was lost")
        elif status == network.STAT_WRONG_PASSWORD:
            self._pause(tick_ms, "the password is wrong")
        elif status == network.STAT_NO_AP_FOUND:
            self._pause(tick_ms, "it is not in range; a board sees only 2.4 GHz")
        else:
            self._pause(tick_ms, "it did not let this board join")

    def _pause(self, tick_ms: int, cause: str) -> None:
        self._up = self._joining = False
        self._due_ms = tick_ms + self._pause_ms
        self._pause_ms = min(2 * self._pause_ms, _LONGEST_PAUSE_MS)
        self.say("wifi", f"no Wi-Fi {self._options['ssid']}: {cause}. Trying again.")
