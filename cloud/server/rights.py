"""Who may read and write what at the embedded broker."""

import hmac
from collections.abc import Callable
from contextlib import suppress

from wellhead.cloud.connectors.packets import Publish
from wellhead.cloud.control.tokens import Caller, Role
from wellhead.cloud.model.config import Config
from wellhead.protocol import envelope, topics

_DOWN = topics.down("")
_SIGNED = (topics.PREFIX + "up/", topics.blocks(""))


class Rights:
    """The aggregator's own, which the others narrow."""

    name = "the aggregator"
    is_aggregator = may_retain = True
    can_wait = False

    def is_live(self) -> bool:
        return True

    def may_subscribe(self, wanted: str) -> bool:
        return True

    def may_read(self, topic: str) -> bool:
        return True

    def may_write(self, topic: str, payload: bytes) -> bool:
        return True


class _Token(Rights):
    is_aggregator, can_wait = False, True

    def __init__(self, caller: Caller, is_live: Callable[[], bool], config: Config) -> None:
        self.name, self._role, self._is_live = f"token {caller.id}", caller.role, is_live
        results = [topics.PREFIX + "rows/", topics.PREFIX + "home/", "live/", *config.allow_topics]
        results += [config.home_assistant.prefix + "/"] if config.home_assistant else []
        self._results = tuple(each for each in results if not topics.PREFIX.startswith(each))

    def is_live(self) -> bool:
        return self._is_live()

    def may_read(self, topic: str) -> bool:
        return (topic.startswith(self._results) or self.may_write(topic, b"")) and self._is_live()

    def may_write(self, topic: str, payload: bytes) -> bool:
        return self._role >= (Role.ADMIN if topic.startswith(topics.PREFIX) else Role.OPERATE)


class _Agent(Rights):
    """Its login is a signature: it acts for each device for which it has sent a signed message.

    So a device's file needs only its key, and a gateway needs only one connection.
    """

    name = "an agent"
    is_aggregator = may_retain = False

    def __init__(self, key_of: Callable[[str], bytes | None], config: Config) -> None:
        self._key_of, self._config = key_of, config
        self._proven: dict[str, bytes] = {}

    def prove(self, topic: str, payload: bytes) -> bool:
        device = topic.rpartition("/")[2]
        if device not in self._proven and (key := self._key_of(device)):
            with suppress(envelope.Refused):
                envelope.unseal(key, topics.up(device), payload)
                self._proven[device] = key
        return device in self._proven

    def may_subscribe(self, wanted: str) -> bool:
        return wanted.startswith(_DOWN) and "+" not in wanted and "#" not in wanted

    def may_read(self, topic: str) -> bool:
        return self._holds_key(topic.removeprefix(_DOWN))

    def may_write(self, topic: str, payload: bytes) -> bool:
        if topic.startswith(_SIGNED):  # the aggregator checks it, and reports a wrong key
            self.prove(topic, payload)
            return True
        while self._proven and not self._holds_key(next(reversed(self._proven))):
            pass
        return bool(self._proven) and self._config.allows_topic(topic)

    def _holds_key(self, device: str) -> bool:
        """A proof is forgotten once its key has been revoked or replaced."""
        if device in self._proven and self._proven[device] != self._key_of(device):
            del self._proven[device]
        return device in self._proven


def admit(
    own_password: str,
    caller_of: Callable[[str], Caller | None],
    key_of: Callable[[str], bytes | None],
    config: Config,
    password: bytes | None,
    will: Publish | None,
) -> Rights | None:
    """The user name is not looked at."""
    if hmac.compare_digest(password or b"", own_password.encode()):
        return Rights()
    token = (password or b"").decode(errors="replace")
    if caller := caller_of(token):
        return _Token(caller, lambda: caller_of(token) is not None, config)
    agent = _Agent(key_of, config)
    if will and agent.prove(will.topic, will.payload):
        agent.name = will.topic
    elif password:
        return None
    return agent
