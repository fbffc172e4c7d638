"""A quick set of seeds keeps every promise, and a planted fault breaks the one that it should."""

import re

import pytest

from wellhead.cloud.aggregator import faults
from wellhead.cloud.aggregator.alarms import AlarmList
from wellhead.cloud.aggregator.core import Aggregator
from wellhead.cloud.aggregator.handlers import losses, shortfalls
from wellhead.cloud.aggregator.rollout import Rollout
from wellhead.cloud.aggregator.standing import Standings
from wellhead.cloud.runtime.lineage import Scope
from wellhead.cloud.runtime.version import VersionRuntime
from wellhead.cloud.views.alarms import alarm_view
from wellhead.edge.agent import health
from wellhead.edge.agent.actuators import Actuator
from wellhead.edge.agent.framer import Framer
from wellhead.edge.agent.grounds import Grounds
from wellhead.edge.agent.policy import Policy
from wellhead.edge.engine.alarm import Alarm
from wellhead.protocol.reader import Frame
from wellhead.simulator.faults import Broken, run_seed, story, troubles

# Each of these has found a fault, for as long as the stories stay as they are.
FOUND = 23, 93, 182, 293, 316, 641, 709, 776, 789, 891, 2360, 2578


@pytest.mark.parametrize("seed", [*range(12), *FOUND])
def test_the_promises_hold(seed):
    run_seed(seed)


def test_a_seed_tells_the_same_story_twice():
    assert run_seed(3) == run_seed(3)


def ack_before_the_commit(patch):
    receive = Aggregator.receive

    def eager(self, topic, payload, now):
        receive(self, topic, payload, now)
        for (device, origin), seq in self.pending.next.acks.items():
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
    send, sent = Rollout._send, set()

    def once(self, name, policy, now):
        order = id(self._state), name, policy, self._state.devices[name].generation
        if order not in sent:
            sent.add(order)
            send(self, name, policy, now)

    patch.setattr(Rollout, "_send", once)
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


def leave_late_events_unmarked(patch):
    patch.setattr(shortfalls, "_late", lambda *_: ())


def drive_outputs_blind(patch):
    patch.setattr(Grounds, "_is_blind", lambda *_: False)


def take_null_for_a_value(patch):
    patch.setattr(health, "_NULL_US", 10**9)


def hide_what_heartbeats_report(patch):
    patch.setattr(faults, "_reported", lambda *_: ())


def show_every_alarm_as_current(patch):
    for module in "cloud.views.alarms", "simulator.faults.freshness":
        patch.setattr(f"wellhead.{module}.alarm_view", lambda *a: alarm_view(*a) | {"stale": False})


def keep_the_alarm_of_a_renamed_rule(patch):
    def follow(self, name, policy):
        self._rules[name] = self.rules(name) | (policy.alarms if policy else {})

    patch.setattr(AlarmList, "follow", follow)


def forget_taken_frames_with_a_key(patch):
    patch.setattr(Standings, "enroll", lambda *_: None)


def say_nothing_of_a_dead_sensor(patch):
    patch.setattr(Framer, "open_gap", lambda *_: None)


def never_end_a_gap(patch):
    patch.setattr(losses.Losses, "_end", lambda self, found, policy, _: found.stored.pop(policy))


def begin_a_gap_too_early(patch):
    open_gap = Framer.open_gap

    def early(self, key, reason, from_us, *rest):
        open_gap(self, key, reason, from_us - 4_000_000, *rest)

    patch.setattr(Framer, "open_gap", early)


def blame_every_rule(patch):
    hit_rules = losses._hit_rules
    patch.setattr(losses, "_hit_rules", lambda a, b, _, c: hit_rules(a, b, Scope(), c))


def say_nothing_of_lost_state(patch):
    patch.setattr(losses.Losses, "_of_new_boot", lambda *_: [])


def give_the_fleet_an_event_twice(patch):
    hand_over = VersionRuntime._hand_over
    patch.setattr(
        VersionRuntime, "_hand_over", lambda *event: hand_over(*event) or hand_over(*event)
    )


# What each must be caught by, and the kinds of trouble that bring it out in a seed or two.
PLANTED = {
    ack_before_the_commit: ("no cause.*missing", "aggregator_is_killed|aggregators_disk"),
    take_a_frame_again: ("twice", "lost_and_repeated"),
    drop_frames_in_silence: ("no gap says why", "broker_restarts|device_is_cut_off"),
    say_nothing_of_a_restart: ("no gap says why", "device_is_killed|devices_disk"),
    never_end_a_lease: ("after its lease", "aggregator_is_killed"),
    never_go_safe: ("runs its fan", "param"),
    send_each_order_once: ("the desired", "version|device_is_cut_off"),
    leave_late_events_unmarked: ("`fleet` lacks", "device_is_cut_off"),
    give_the_fleet_an_event_twice: ("`fleet` at", "param"),
    drive_outputs_blind: ("runs its .*, though", "sensor"),
    take_null_for_a_value: ("has given null", "sensor"),
    hide_what_heartbeats_report: ("a row .* is shown as current", "devices_disk"),
    show_every_alarm_as_current: ("an alarm .* is shown as current", "new_key|sensor"),
    keep_the_alarm_of_a_renamed_rule: ("but the list has", "renamed"),
    forget_taken_frames_with_a_key: ("twice|no gap says why|no cause", "new_key"),
    say_nothing_of_a_dead_sensor: ("had no sample|a row .* is shown as current", "sensor"),
    never_end_a_gap: ("still open", "sensor"),
    begin_a_gap_too_early: ("good rows inside", "sensor"),
    blame_every_rule: ("good rows inside|no cause", "sensor"),
    say_nothing_of_lost_state: ("no gap says why", "loses_its_state|device_is_cut_off"),
    keep_quiet_about_a_restored_alarm: (
        "is shown as|its siren should be",
        "device_is_killed|aggregator_is_cut|device_is_cut",
    ),
}


@pytest.mark.parametrize("plant", PLANTED, ids=lambda plant: plant.__name__)
def test_a_planted_fault_is_caught(plant, monkeypatch):
    words, kinds = PLANTED[plant]
    reset = plant(monkeypatch) or (lambda: None)
    chosen = [fault for fault in troubles.FAULTS if re.search(kinds, fault.__name__)]
    monkeypatch.setattr(troubles, "FAULTS", chosen)
    monkeypatch.setattr(story, "SIZES", [story.SMALL])
    with pytest.raises(Broken, match=words) as caught:
        for seed in range(30):
            reset()
            run_seed(seed)
    assert str(caught.value).startswith(f"seed {seed}:")
