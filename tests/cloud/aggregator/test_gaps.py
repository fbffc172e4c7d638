"""Gaps cover all that was lost, and nothing else."""

import pytest

from tests.cloud.aggregator.site import START_US
from wellhead.cloud.model.entries import Stop
from wellhead.cloud.server.backup import write_backup
from wellhead.cloud.server.restore import restore

TWO = "rs = s |> store\nrt = t |> store\nn = rt |> window 2 {n: count()} |> store"
YEAR_US = 365 * 86_400_000_000


@pytest.fixture
def device(site):
    joined = site.join("a", ("s", "t"), runs=True)
    site.run(TWO)
    joined.frame(0)
    site.wait(1000)
    return joined


def at(ms):
    return START_US + ms * 1000


def gap(reason, start, end, **more):
    return {"reason": reason, "from": start and at(start), "to": at(end), **more}


def spans(site, **where):
    return [(g["reason"], g["from"], g["to"], g["open"]) for g in site.gaps(**where)]


def test_a_gap_belongs_to_the_policies_and_rules_that_it_hit(site, device):
    site.run("devices tags.runs == false\nr = s |> store", "elsewhere")
    site.run("stream n = posted\nr = n |> store\nmine = s |> store", "mixed")
    site.wait(1000)
    lost = [
        gap("sensor", 100, 200, stream="t", detail="no answer"),
        gap("slow", 300, 400, policy="p", rules=["rt"]),
        gap("restart", 500, 600),
        gap("overrun", 1500, 1600),
    ]
    device.frame(gaps=lost)

    def reasons(policy, rule=None):
        return [each["reason"] for each in site.gaps(policy=policy, rule=rule)]

    assert reasons("elsewhere") == reasons("mixed", "r") == []
    assert reasons("mixed") == reasons("mixed", "mine") == ["overrun"]
    assert reasons("p", "rs") == ["restart", "overrun"]
    assert reasons("p", "n") == reasons("p") == ["sensor", "slow", "restart", "overrun"]
    first = site.gaps()[0]
    assert (first["policies"], first["detail"]) == ({"p": ["n", "rt"]}, "no answer")


def test_an_open_gap_lasts_until_it_is_ended_and_outlives_a_restart(site, device):
    device.frame(gaps=[gap("sensor", 500, 1000, stream="t", open=True)])
    site.commit(checkpoint=True)
    site.restart()
    site.wait(4000)
    assert spans(site, since_t=at(4000)) == [("sensor", 500, 5000, True)]
    device.frame(gaps=[gap("sensor", 500, 4500, stream="t")])
    site.wait(1000)
    assert spans(site) == [("sensor", 500, 4500, False)] and site.view("a")["gaps"] == 1


@pytest.mark.parametrize("end", ["restart", "unenroll"])
def test_an_open_gap_ends_at_its_boots_last_progress(site, device, end):
    device.frame(gaps=[gap("sensor", 500, 1000, stream="t", open=True)])
    site.wait(1000)
    device.frame()
    site.wait(1000)
    if end == "restart":
        device.start_again()
        device.frame(gaps=[gap("restart", None, 3000)])
    else:
        site.aggregator.unenroll("a", "ana", site.now)
        site.commit()
    assert spans(site)[0] == ("sensor", 500, 2000, False)
    assert spans(site)[1:] == [("restart", 2000, 3000, False)] * (end == "restart")


def test_an_open_gap_reaches_a_policy_that_is_pushed_meanwhile(site, device):
    device.fail("t")
    device.frame(gaps=[gap("sensor", 500, 1000, stream="t", open=True)])
    site.run("r = t |> store", "later")
    site.wait(1000)
    device.frame()
    site.wait(1000)
    device.frame(gaps=[gap("sensor", 500, 2500, stream="t")])
    assert spans(site, policy="later") == [("sensor", 1000, 2500, False)]
    assert spans(site, policy="p") == [("sensor", 500, 2500, False)]


def test_a_lost_state_folder_is_a_gap_until_the_policy_runs_again(site, device):
    device.frame(1)
    site.wait(2000)
    device.start_again(keeps_state=False)
    device.heartbeat()
    device.frame()
    assert spans(site, policy="p") == [("state lost", 1000, 3000, True)]
    site.wait(1500)
    device.heartbeat()
    device.obey()
    device.frame(2)
    assert spans(site) == [("state lost", 1000, 4500, False)]


def test_a_wrong_clock_makes_no_row_and_no_gap_in_the_future(site, device):
    device.frame(1)
    site.wait(10_000)
    device.start_again()
    wrong = {"origin": device.boot, "shift": 3 * YEAR_US, "backlog": 1}
    stopped = {"reason": "restart", "from": at(1000), "to": site.now.us + wrong["shift"]}
    frames = [device.make_frame(2, gaps=[stopped], **wrong)]
    site.wait(1000)
    frames.append(device.make_frame(3, **wrong))
    woke = {"reason": "restart", "from": site.now.us + wrong["shift"], "to": at(14_000)}
    site.wait(2000)
    device.start_again()
    for frame in frames:
        device.send_frame(frame)
        site.restart()
    device.frame(4, gaps=[woke])
    rows = [(round((t - START_US) / 1000), r["value"]) for t, r in site.history.rows("p", "rs")]
    assert rows == [(0, 0), (1000, 1), (1000, 2), (2000, 3), (14_000, 4)]
    assert spans(site)[-2:] == [("clock", 1000, 2001, False), ("restart", 2000, 14_000, False)]
    assert max(each["to"] for each in site.gaps()) == 14_000


@pytest.mark.parametrize("is_unenrolled", [False, True])
def test_no_frame_is_taken_twice_after_a_new_enrolment(site, device, is_unenrolled):
    frame = device.make_frame(1)
    device.send_frame(frame)
    if is_unenrolled:
        site.aggregator.unenroll("a", "ana", site.now)
        site.commit(checkpoint=True)
        site.restart()
    device.key = site.aggregator.enroll("a", {}, "ana", site.now, replace=True)
    device.heartbeat()
    device.send_frame(frame | {"oldest": frame["seq"]})
    device.frame(2)
    assert (site.values("rs"), site.gaps()) == ([0, 1, 2], [])


def test_a_fleet_window_that_lacks_late_data_is_marked(site):
    near, far = site.join("a"), site.join("b")
    site.run(
        "raw = s |> store\ntotal = s |> by all |> window 2s {n: count()} |> store\n"
        "long = s |> by all |> window 1h {n: count()} |> store"
    )
    held = []
    for second in range(40):
        site.wait(1000)
        near.frame(1)
        held.append(far.make_frame(1))
        while held and not 10 <= second < 30:
            far.send_frame(held.pop(0))
    rows = [((t - START_US) // 1000, row["n"]) for t, row in site.history.rows("p", "total")]
    short = [end for end, count in rows[1:] if count < 4]
    [found] = site.gaps(policy="p", rule="total")
    assert (found["device"], found["reason"]) == ("b", "late")
    assert (found["from"], found["to"]) == (short[0] - 2000, short[-1])
    assert site.gaps(policy="p", rule="raw") == site.gaps(policy="p", rule="long") == []


def test_a_policy_that_has_stopped_here_is_a_gap_until_it_is_pushed_again(site, device):
    site.aggregator.pending.record(Stop("p", "a plug-in has raised"), site.now)
    device.frame()
    site.wait(1000)
    assert spans(site, policy="p") == [("policy stopped", 1000, 2000, True)]
    site.run(TWO)
    site.wait(1000)
    assert spans(site, policy="p") == [("policy stopped", 1000, 2000, False)]


def test_frames_that_a_stopped_policy_misses_are_one_gap_for_each_stop(site, device):
    for _ in range(2):
        site.aggregator.pending.record(Stop("p", "a plug-in has raised"), site.now)
        for _ in range(3):
            site.wait(1000)
            device.frame(1)
        site.run("r = s |> store")
        device.frame(1)
    found = [(g["from"], g["to"]) for g in site.gaps(policy="p") if g["device"] != "*"]
    assert found == [(2000, 4000), (5000, 7000)]
    assert site.view(device.name)["gaps"] == 2


def test_each_run_of_frames_of_an_unknown_version_is_one_gap(site, device):
    site.run("r = s |> store")
    known = device.plans["p"]["digest"]
    for digest in "x", "x", "x", known, "x", "x":
        device.plans["p"]["digest"] = digest
        site.wait(1000)
        device.frame(1)
    found = [(g["reason"], g["from"], g["to"], g["results"]) for g in site.gaps(policy="p")]
    assert found == [("unknown plan", 2000, 4000, 3), ("unknown plan", 6000, 7000, 2)]


def test_a_window_here_that_a_devices_clock_has_come_back_to_is_marked(site, device):
    site.run(
        "stream k = posted\nr = s |> store\n"
        "n = s |> filter not k.off |> window 2s {n: count()} |> store"
    )
    site.post("k", device="a", off=False)
    site.wait(4000)
    device.frame(1)
    site.ms -= 2000
    device.engines["p"].step_clock(-2_000_000)
    frame = device.make_frame(2)
    site.ms += 2000
    device.send_frame(frame)
    assert spans(site, policy="p", rule="n") == [("late", 2000, 4000, False)]
    assert spans(site, policy="p", rule="r") == []


@pytest.mark.parametrize("is_first_frame", [True, False])
def test_a_restore_is_a_gap_even_if_the_device_has_restarted_since(
    site, device, tmp_path, is_first_frame
):
    device.frame(1)
    site.close()
    with (tmp_path / "backup.zip").open("wb") as file:
        write_backup(site.folder, file)
    site.restart()
    site.wait(1000)
    device.frame(2)
    site.wait(1000)
    device.start_again()
    frame = device.make_frame(3, gaps=[gap("restart", 2000, 3000)])
    if not is_first_frame:
        frame = device.make_frame(3, oldest=2)
    site.close()
    restore(tmp_path / "backup.zip", site.folder, replace=True)
    site.restart()
    device.heartbeat()
    assert site.doubts("rs")[0].startswith("not restated")
    device.send_frame(frame)
    assert site.doubts("rs") == [None]
    both = [("missing", 1000, 2000, False), ("restart", 2000, 3000, False)]
    assert spans(site) == (both if is_first_frame else [("missing", 1000, 3000, False)])


def test_late_data_for_the_clusters_windows_is_marked_too(site, tmp_path):
    site.aggregator.set_cluster(str(tmp_path), "one", 0, site.now)
    near, far = site.join("a"), site.join("b")
    site.run(
        "total = s |> by all |> window 4s every 2s {n: median(value)} |> store\n"
        "long = s |> by all |> window 1h {n: median(value)} |> store"
    )
    site.wait(11_000)
    held = far.make_frame(1)
    for _ in range(20):
        site.wait(1000)
        near.frame(1)
    far.send_frame(held)
    assert spans(site, device="b", policy="p", rule="total") == [("late", 8000, 14_000, False)]
    assert spans(site, policy="p", rule="long") == []


def test_an_open_gap_whose_end_is_among_missing_frames_does_not_last_for_ever(site, device):
    device.frame(gaps=[gap("sensor", 500, 1000, stream=name, open=True) for name in "st"])
    device.fail("s")
    device.make_frame(gaps=[gap("sensor", 500, 1000, stream="t")])
    site.wait(1000)
    device.frame(oldest=device.seq + 1)
    assert [each[3] for each in spans(site, policy="p", rule="rs")] == [True, False]
    assert [each[3] for each in spans(site, policy="p", rule="rt")] == [False, False]


def test_state_that_was_set_aside_is_a_gap_with_no_overlap(site, device):
    device.frame(1)
    site.wait(2000)
    device.start_again(keeps_state=False)
    device.frame(gaps=[gap("damaged", None, 2500)])
    assert sorted(spans(site)) == [("damaged", 1000, 2500, False), ("state lost", 2500, 3000, True)]


def test_another_loss_of_the_same_kind_does_not_end_an_open_gap(site, device):
    device.frame(gaps=[gap("failed", 500, 1000, policy="p", detail="no room", open=True)])
    device.frame(gaps=[gap("failed", 700, 700, policy="p", results=1)])
    assert spans(site) == [("failed", 500, 1000, True), ("failed", 700, 700, False)]


def test_a_gap_stays_among_the_rows_of_a_clock_that_is_only_a_little_ahead(site, device):
    device.make_frame(1)
    lost = gap("outbox", 11_000, 12_000, results=1)
    device.frame(2, shift=15_000_000, oldest=device.seq + 1, gaps=[lost])
    assert spans(site) == [("outbox", 11_000, 12_000, False)]


def test_a_full_outbox_does_not_hide_what_a_restore_lost(site, device):
    site.aggregator.state.standings.of("a").is_restored = True
    device.seq += 5
    site.wait(4000)
    device.frame(oldest=device.seq + 1, gaps=[gap("outbox", 3000, 4000)])
    assert [each[:3] for each in spans(site, policy="p")] == [
        ("missing", 0, 3000),
        ("outbox", 3000, 4000),
    ]
