"""What a device's restart must not hide, alone or beside another mishap."""

import pytest

from tests.cloud.aggregator.site import START_US


@pytest.fixture
def device(site):
    joined = site.join("a")
    site.run("r = s |> store")
    site.run("r = s |> store", "q")
    joined.frame(0)
    site.wait(1000)
    return joined


def gap(reason, start_ms, end_ms, **more):
    from_us = None if start_ms is None else START_US + start_ms * 1000
    return {"reason": reason, "from": from_us, "to": START_US + end_ms * 1000, **more}


def spans(site, policy="p"):
    return [(g["reason"], g["from"], g["to"], g["open"]) for g in site.gaps(policy=policy)]


def start_without(device, policy):
    device.start_again()
    del device.plans[policy], device.engines[policy]


def test_a_plan_that_was_never_saved_is_a_gap_until_it_runs_again(site, device):
    start_without(device, "p")
    device.frame(gaps=[gap("restart", None, 1000, plans=["q"])])
    device.heartbeat()
    site.wait(3000)
    device.heartbeat()
    device.obey()
    device.frame(1)
    assert spans(site) == [("restart", 0, 1000, False), ("state lost", 1000, 4000, False)]
    assert spans(site, "q") == [("restart", 0, 1000, False)]


def test_a_damaged_plan_is_a_gap_though_the_device_is_enrolled_anew(site, device):
    site.aggregator.unenroll("a", "test", site.now)
    site.wait(1000)
    device.key = site.aggregator.enroll("a", {}, "test", site.now)
    start_without(device, "p")
    site.wait(1000)
    device.heartbeat()
    device.frame(gaps=[gap("damaged", None, 2000)])
    site.wait(2000)
    device.obey()
    device.frame(1)
    assert spans(site) == [("damaged", 0, 2000, False), ("state lost", 2000, 5000, False)]


@pytest.mark.parametrize("is_heard_again", [False, True])
def test_a_silence_that_a_restart_cuts_short_is_a_gap(site, device, is_heard_again):
    device.frame(gaps=[gap("sensor", 100, 1000, stream="s", ongoing=True)])
    if is_heard_again:
        device.frame(1)
    site.commit(checkpoint=True)
    site.restart()
    site.wait(1000)
    assert spans(site) == []
    device.start_again()
    device.frame(gaps=[gap("restart", None, 2000)])
    silence = [] if is_heard_again else [("sensor", 100, 1000, False)]
    assert spans(site) == [*silence, ("restart", 1000, 2000, False)]


def test_a_failure_is_known_from_a_frame_before_any_heartbeat_tells_it(site, device):
    device.frame(gaps=[gap("sensor", 500, 1000, stream="s", detail="no answer", open=True)])
    assert site.doubts("r") == ["sensor failing: s (no answer)"]


def test_a_gap_whose_end_was_lost_ends_once_heartbeats_tell_of_no_failure(site, device):
    device.frame(gaps=[gap("sensor", 500, 1000, stream="s", detail="no answer", open=True)])
    for _ in range(3):
        site.wait(3000)
        device.heartbeat()
        device.frame(1)
    assert spans(site) == [("sensor", 500, 4000, False)] and site.doubts("r") == [None]


def test_a_devices_last_row_is_its_latest_though_its_clock_was_set_back(site, device):
    early = device.make_frame(1)
    late = device.make_frame(2, shift=-500_000)
    site.wait(2000)
    device.send_frame(early)
    device.send_frame(late)
    assert [record["value"] for _, record in site.history.latest("p", "r")] == [2]


def test_a_gap_whose_start_was_lost_is_opened_once_by_the_frames_that_repeat_it(site, device):
    again = gap("sensor", 500, 500, stream="s", detail="no answer", open=True, ongoing=True)
    for _ in range(2):
        device.frame(gaps=[again])
        site.wait(1000)
    assert spans(site) == [("sensor", 500, 3000, True)]


def test_a_row_from_a_time_that_its_device_has_yet_to_reach_again_is_stale(site, device):
    device.frame(1, shift=5_000_000)
    assert site.doubts("r") == [None]
    device.frame()
    assert site.doubts("r") == ["not restated: the clock has been set back since"]


def test_missing_frames_in_which_a_clock_went_back_are_measured_by_ticks(site, device):
    device.frame(1)
    site.wait(10_000)
    device.seq += 20
    device.frame(2, oldest=device.seq + 1, shift=-3_600_000_000)
    assert spans(site) == [("missing", 1000 - 3_600_000, 11_000 - 3_600_000, False)]


def test_a_plan_that_was_lost_among_missing_frames_is_a_gap(site, device):
    start_without(device, "p")
    device.seq = 5
    device.frame(oldest=6)
    site.wait(1000)
    assert sorted(spans(site)) == [("missing", 0, 1000, False), ("state lost", 1000, 2000, True)]


def test_time_passes_for_a_devices_windows_though_the_clock_went_back_in_its_absence(site, device):
    site.run('w = s |> filter hour(ts, "UTC") >= 0 |> window 5s {n: count()} |> store', "w")
    device.frame(1)
    site.ms -= 3_600_000
    for engine in device.engines.values():
        engine.step_clock(-3_600_000_000)
    site.wait(20_000)
    device.frame(1)
    site.wait(5000)
    device.frame()
    assert site.values("w", "n", "w") == [1, 1]


@pytest.mark.parametrize("is_back", [False, True])
def test_a_lost_plan_is_still_a_gap_after_the_device_is_enrolled_anew(site, device, is_back):
    start_without(device, "p")
    device.frame(gaps=[gap("restart", None, 1000, plans=["q"])])
    site.aggregator.unenroll("a", "test", site.now)
    device.key = site.aggregator.enroll("a", {}, "test", site.now)
    site.wait(2000)
    device.heartbeat()
    if is_back:
        device.obey()
    device.frame()
    assert spans(site)[-1] == ("state lost", 1000, 3000, not is_back)


def test_a_step_back_that_is_undone_leaves_an_absent_devices_windows_whole(site, device):
    site.run('w = s |> filter hour(ts, "UTC") >= 0 |> window 5s {n: count()} |> store', "w")
    device.frame(1)
    for step_ms in -3_600_000, 3_600_000:
        site.ms += step_ms
        site.wait(500)
    device.frame(1)
    site.wait(5000)
    device.frame()
    assert site.values("w", "n", "w") == [2]


def test_a_gap_of_some_rules_that_frames_repeat_is_stored_once_across_missing_frames(site, device):
    lasting = gap("bound", 500, 500, policy="p", rules=["r"], detail="dropped", open=True)
    device.frame(gaps=[lasting, lasting | {"ongoing": True}])
    site.wait(1000)
    device.seq += 3
    device.frame(gaps=[lasting | {"ongoing": True}], oldest=device.seq + 1)
    assert spans(site) == [("bound", 500, 2000, True), ("missing", 1000, 2000, False)]


def test_a_delayed_frame_does_not_replace_a_newer_posted_event(site, device):
    site.run("stream n = posted\nr = s |> merge n |> store", "both")
    delayed = device.make_frame(1)
    site.wait(8000)
    site.post("n", device="a", value=2)
    site.wait(6000)
    device.heartbeat()
    device.send_frame(delayed)
    site.wait(6000)
    device.frame()
    assert sorted(site.values("r", policy="both")) == [1, 2]
    assert [record["value"] for _, record in site.history.latest("both", "r")] == [2]


def test_a_step_back_that_is_undone_leaves_a_good_row_current(site, device):
    device.frame(gaps=[gap("sensor", 500, 500, stream="s", detail="no answer", open=True)])
    device.frame(gaps=[gap("sensor", 500, 1000, stream="s", detail="no answer")])
    device.heartbeat()
    site.wait(1000)
    device.frame(5)
    for step_ms in 400_000, -300_000, 300_000:
        site.ms += step_ms
        site.wait(500)
    device.heartbeat()
    device.frame()
    assert site.doubts("r") == [None]


def test_a_device_that_dies_before_it_has_restated_its_alarms_is_asked_again(site, device):
    site.run("a = s |> alarm when value > 5 |> store", "alarm")
    device.frame(9)
    device.seq += 3
    device.frame(oldest=device.seq + 1)
    for _ in range(2):
        device.heartbeat()
        [ask] = device.got("ask")
        assert (ask["question"], ask["policy"]) == ("restate", "alarm")
        device.send(device.sealed("answer", id=ask["id"], answer=None))
        device.start_again()
        device.frame(gaps=[gap("restart", None, 1000)])


def test_estimated_rows_stay_in_their_gap_when_the_clock_goes_back(site, device):
    device.frame(1, shift=86_400_000_000)
    [_, (t, _)] = site.history.rows("p", "r")
    site.ms -= 3_600_000
    site.wait(1000)
    [found] = site.history.gaps("a", "p")
    assert (found.reason, found.is_open) == ("clock", False) and found.from_t <= t <= found.to_t
