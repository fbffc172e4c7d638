"""A quick set of seeds keeps every promise, and a planted fault breaks the one that it should."""

import re

import pytest

from wellhead.cloud.aggregator.core import Aggregator
from wellhead.cloud.aggregator.rollout import Rollout
from wellhead.cloud.hub.runtime import Runtime
from wellhead.edge.agent.actuators import Actuator
from wellhead.edge.agent.framer import Framer
from wellhead.edge.agent.policy import Policy
from wellhead.edge.engine.alarm import Alarm
from wellhead.edge.engine.core import Engine
from wellhead.protocol.reader import Frame
from wellhead.simulator.faults import Broken, run_seed, story


@pytest.mark.parametrize("seed", range(16))
def test_the_promises_hold(seed):
    run_seed(seed)


def test_a_seed_tells_the_same_story_twice():
    assert run_seed(3) == run_seed(3)


def ack_before_the_commit(patch):
    receive = Aggregator.receive

    def eager(self, topic, payload, now):
        receive(self, topic, payload, now)
        for (device, origin), seq in self._journal.next.acks.items():
            self.downlink.send(device, "ack", now, origin=origin, seq=seq)

    patch.setattr(Aggregator, "receive", eager)


def take_a_frame_again(patch):
    follows = Frame.follows
    patch.setattr(Frame, "follows", lambda self, last: self.seq == last or follows(self, last))


def drop_frames_in_silence(patch):
    patch.setattr(Frame, "losses", lambda *_: [])


def never_end_a_lease(patch):
    patch.setattr(Policy, "expire", lambda *_: 0)


def never_go_safe(patch):
    go_safe = Actuator.go_safe
    patch.setattr(Actuator, "go_safe", lambda self: self.value is None and go_safe(self))


def send_each_order_once(patch):
    send, sent = Rollout.send, set()

    def once(self, name, policy, now):
        order = id(self._ledger), name, self._ledger.devices[name].generation
        if order not in sent:
            sent.add(order)
            send(self, name, policy, now)

    patch.setattr(Rollout, "send", once)
    return sent.clear


def keep_quiet_about_a_restored_alarm(patch):
    durable = Alarm.durable
    patch.setattr(
        Alarm,
        "durable",
        lambda self: {k: [*e[:4], False, *e[5:]] for k, e in durable(self).items()},
    )
    patch.setattr(Alarm, "restate", lambda self: None)


def say_nothing_of_a_restart(patch):
    lose = Framer.lose

    def silent(self, reason, from_us, to_us, *about):
        lose(self, reason, *((0, 0) if reason == "restart" else (from_us, to_us)), *about)

    patch.setattr(Framer, "lose", silent)


def leave_late_events_uncounted(patch):
    count = Engine.count
    patch.setattr(Engine, "count", lambda self, what, *n: what == "late" or count(self, what, *n))


def give_the_fleet_an_event_twice(patch):
    hand_over = Runtime._hand_over
    patch.setattr(Runtime, "_hand_over", lambda *event: hand_over(*event) or hand_over(*event))


# What each must be caught by, and the kinds of trouble that bring it out in a seed or two.
PLANTED = {
    ack_before_the_commit: ("acknowledged are missing", "aggregator_is_killed|aggregators_disk"),
    take_a_frame_again: ("twice", "lost_and_repeated"),
    drop_frames_in_silence: ("no gap says why", "broker_restarts"),
    say_nothing_of_a_restart: ("no gap says why", "device_is_killed|device_is_cut_off"),
    never_end_a_lease: ("after its lease", "device_is_cut_off"),
    never_go_safe: ("runs its fan", "param"),
    send_each_order_once: ("the desired", "lost_and_repeated|version|device_is_cut_off"),
    keep_quiet_about_a_restored_alarm: (
        "but is shown as",
        "device_is_killed|aggregator_is_cut|device_is_cut",
    ),
    leave_late_events_uncounted: ("`fleet` lacks", "device_is_cut_off"),
    give_the_fleet_an_event_twice: ("`fleet` at", "param"),
}


@pytest.mark.parametrize("plant", PLANTED, ids=lambda plant: plant.__name__)
def test_a_planted_fault_is_caught(plant, monkeypatch):
    words, kinds = PLANTED[plant]
    reset = plant(monkeypatch) or (lambda: None)
    faults = [fault for fault in story._FAULTS if re.search(kinds, fault.__name__)]
    monkeypatch.setattr(story, "_FAULTS", faults)
    with pytest.raises(Broken, match=words) as caught:
        for seed in range(60):
            reset()
            run_seed(seed)
    assert str(caught.value).startswith(f"seed {seed}:")
