"""What can befall a plant. One that lasts returns what mends it."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from wellhead.cloud.model.errors import ConflictError
from wellhead.simulator.faults.plant import AGGREGATOR
from wellhead.simulator.faults.policies import GUARD_NAMES, GUARDS, NAME
from wellhead.simulator.faults.sensors import HANGS, NULL, RAISES

if TYPE_CHECKING:
    from wellhead.simulator.faults.story import Story

_CLOCK_ERRORS_MS = [0, 400, -3_600_000, 86_400_000, -50 * 365 * 86_400_000]
_STEPS_MS = [3000, 3000, 6 * 3_600_000, 40 * 86_400_000]

Mend = Callable[[], object] | None


def _messages_are_lost_and_repeated(story: "Story") -> Mend:
    plant = story.plant
    plant.loss, plant.repeats = story.chance.uniform(0, 0.6), story.chance.uniform(0, 0.5)
    return lambda: vars(plant).update(loss=0, repeats=0)


def _messages_are_delayed(story: "Story") -> Mend:
    story.plant.delays_ms = (5, 5, 60, 700, 3000, 9000)
    return lambda: setattr(story.plant, "delays_ms", (5,))


def _a_device_is_cut_off(story: "Story") -> Mend:
    name, _ = story.machine()
    story.plant.cut_off.add(name)
    return lambda: story.plant.cut_off.discard(name)


def _the_aggregator_is_cut_off(story: "Story") -> Mend:
    story.plant.cut_off.add(AGGREGATOR)
    return lambda: story.plant.cut_off.discard(AGGREGATOR)


def _the_broker_restarts_empty(story: "Story") -> Mend:
    plant = story.plant

    def connect(connected: bool) -> None:
        if plant.aggregator:
            plant.aggregator.set_connected(connected, plant.now)
        for name in plant.machines:
            plant.crowd.set_connected(name, connected, plant.now_ms)

    plant.empty_broker()
    connect(False)
    return lambda: connect(True)


def _the_aggregator_will_die_at_a_write(story: "Story") -> Mend:
    story.plant.volume.writes_left = story.chance.randrange(12)
    return None


def _the_aggregator_is_killed(story: "Story") -> Mend:
    story.plant.aggregator = None
    return None


def _the_aggregators_disk_is_full(story: "Story") -> Mend:
    story.plant.volume.full = True
    return lambda: setattr(story.plant.volume, "full", False)


def _a_device_is_killed(story: "Story") -> Mend:
    story.plant.restart_machine(story.machine()[0])
    return None


def _a_device_will_die_at_a_write(story: "Story") -> Mend:
    story.machine()[1].disk.doomed = True
    return None


def _a_devices_disk_is_full(story: "Story") -> Mend:
    _, machine = story.machine()
    machine.disk.full = True
    return lambda: setattr(machine.disk, "full", False)


def _a_devices_clock_loses_its_battery(story: "Story") -> Mend:
    story.plant.happened.add("clock")
    story.machine()[1].clock_errors_ms = _CLOCK_ERRORS_MS
    return None


def _the_aggregators_clock_steps_forward(story: "Story") -> Mend:
    return _step_clock(story, story.chance.choice(_STEPS_MS))


def _the_aggregators_clock_steps_back(story: "Story") -> Mend:
    return _step_clock(story, -story.chance.choice(_STEPS_MS))


def _step_clock(story: "Story", step_ms: int) -> Mend:
    """Half of the steps are mistakes, which are put right later."""
    plant = story.plant

    def step(ms: int) -> None:
        plant.stepped_ms += ms

    story.told[-1] += f" by {abs(step_ms) // 1000} s"
    plant.happened.add("clock")
    step(step_ms)
    return (lambda: step(-step_ms)) if story.chance.random() < 0.5 else None


def _a_version_is_pushed(story: "Story") -> Mend:
    story.push(story.chance.randrange(3))
    return None


def _a_param_is_set(story: "Story") -> Mend:
    device = story.chance.choice([None, *story.plant.machines])
    aggregator = story.plant.aggregator
    if aggregator and device in (None, *aggregator.state.devices):
        values = {"gain": story.chance.randrange(9)}
        aggregator.commands.set_params(NAME, values, [], device, "simulator", story.plant.now)
    return None


def _the_policy_is_rolled_back(story: "Story") -> Mend:
    if aggregator := story.plant.aggregator:
        with suppress(ConflictError):  # there may be no earlier version
            aggregator.rollback(*aggregator.admit_earlier(NAME, None), "simulator", story.plant.now)
    return None


def _a_sensor_fails(story: "Story") -> Mend:
    stream, how = story.chance.choice("st"), story.chance.choice([RAISES, HANGS, NULL])
    sensor = story.machine()[1].sensors[stream]
    story.told[-1] += f", whose `{stream}` {how}"
    sensor.trouble, sensor.has_failed = how, True
    return lambda: setattr(sensor, "trouble", None)


def _a_link_is_slow(story: "Story") -> Mend:
    name, _ = story.machine()
    story.plant.slow[name] = story.chance.choice([300, 1000, 3000])
    return lambda: story.plant.slow.pop(name, None)


def _a_device_loses_its_state(story: "Story") -> Mend:
    name, machine = story.machine()
    machine.disk.records.clear()
    story.plant.happened.add(f"{name} lost state")
    story.plant.restart_machine(name)
    return None


def _a_devices_file_is_damaged(story: "Story") -> Mend:
    name, machine = story.machine()
    if records := machine.disk.records:
        record = story.chance.choice(sorted(records))
        story.told[-1] += f", {record}"
        records[record] = records[record][:-3]
        story.plant.happened.add(f"{name} lost state")
        story.plant.restart_machine(name)
    return None


def _a_backup_is_made(story: "Story") -> Mend:
    if story.plant.aggregator:
        story.plant.volume.back_up()
    return None


def _the_backup_is_restored(story: "Story") -> Mend:
    story.plant.restore()
    return None


def _a_device_gets_a_new_key(story: "Story") -> Mend:
    plant, (name, _) = story.plant, story.machine()
    if not plant.aggregator or name not in plant.aggregator.state.devices:
        return None
    how = story.chance.choice(["rotated", "replaced", "unenrolled"])
    story.told[-1] += f", {how}"
    if how == "rotated":
        plant.aggregator.rotate_key(name, "simulator", plant.now)
    elif how == "replaced":
        plant.aggregator.enroll(name, {}, "simulator", plant.now, replace=True)
    else:
        plant.aggregator.unenroll(name, "simulator", plant.now)
    plant.unkeyed.add(name)
    return lambda: plant.unkeyed.discard(name)


def _rules_are_renamed(story: "Story") -> Mend:
    story.push_guards(story.chance.randrange(len(GUARD_NAMES)))
    return None


def _a_policy_is_removed(story: "Story") -> Mend:
    aggregator = story.plant.aggregator
    if aggregator and GUARDS in aggregator.state.deployments:
        aggregator.remove(GUARDS, "simulator", story.plant.now)
    return (lambda: story.push_guards(0)) if story.chance.random() < 0.7 else None


FAULTS = [
    _messages_are_lost_and_repeated,
    _messages_are_delayed,
    _a_device_is_cut_off,
    _the_aggregator_is_cut_off,
    _the_broker_restarts_empty,
    _the_aggregator_will_die_at_a_write,
    _the_aggregator_is_killed,
    _the_aggregators_disk_is_full,
    _a_device_is_killed,
    _a_device_will_die_at_a_write,
    _a_devices_disk_is_full,
    _a_devices_clock_loses_its_battery,
    _the_aggregators_clock_steps_forward,
    _the_aggregators_clock_steps_back,
    _a_version_is_pushed,
    _a_param_is_set,
    _the_policy_is_rolled_back,
    *[_a_sensor_fails] * 3,
    _a_link_is_slow,
    _a_device_loses_its_state,
    _a_devices_file_is_damaged,
    _a_backup_is_made,
    _the_backup_is_restored,
    _a_device_gets_a_new_key,
    _rules_are_renamed,
    _a_policy_is_removed,
]
