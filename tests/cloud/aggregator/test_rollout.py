"""Desired against running."""

import shutil
from contextlib import closing

import pytest

from tests.cloud.aggregator.site import Site
from wellhead.cloud.model.config import Config
from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.model.pacing import at_once
from wellhead.cloud.views.policies import policy_summaries, policy_view
from wellhead.protocol.plan import NOT_LOWERED

ONE = "r = s |> store"
TWO = "r = s |> map {value: value * 2} |> store"


def test_a_plan_goes_only_to_selected_devices_that_have_its_streams(site):
    press, lathe = site.join("a", kind="press"), site.join("b", kind="lathe")
    site.join("c", streams=["other"], kind="press")
    site.push(f'devices kind == "press"\n{ONE}')
    assert site.state("a") == ("pending", None)
    assert lathe.got("plan") == []
    press.obey()
    assert [site.state(name) for name in "abc"] == [
        ("running", None),
        ("not selected", "the `devices` statement leaves it out"),
        ("not selected", "it has no stream `s` (it has other)"),
    ]


def test_a_lost_plan_is_sent_again_until_it_runs_also_across_a_restart(site):
    device = site.join("a")
    site.push(ONE)
    assert len(device.got("plan")) == 1
    site.restart()
    device.heartbeat()
    device.obey()
    site.wait(2000)
    device.heartbeat()
    assert device.got("plan", "values") == []
    assert site.state("a") == ("running", None)


def test_going_back_to_an_earlier_text_is_a_new_generation(site):
    device = site.join("a")
    generations = []
    for text in (ONE, TWO, ONE):
        site.run(text)
        generations.append(device.plans["p"]["generation"])
    assert generations == sorted(set(generations))
    device.frame(5)
    assert site.values("r") == [5]


def test_a_changed_table_travels_as_values_with_no_new_plan(site):
    text = 'table t = file("t.csv") key device\nr = s |> filter value > t[device].max |> store'
    device = site.join("a")
    site.run(text, files={"t.csv": b"device,max\na,10\n"})
    device.frame(5, 15)
    assert site.push(text, files={"t.csv": b"device,max\na,1\n"})["resets"] == []
    assert [m["type"] for m in device.inbox if "generation" in m] == ["values"]
    device.obey()
    device.frame(5)
    assert site.values("r") == [15, 5]


def test_a_refusal_is_shown_and_not_pressed_until_the_next_push(site):
    device = site.join("a")
    site.run(ONE)
    site.push(TWO)
    [plan] = device.got("plan")
    device.generation = plan["generation"]
    device.plans["p"]["refused"] = {"generation": plan["generation"], "reason": "no memory"}
    site.wait(2000)
    device.heartbeat()
    device.frame(1)
    assert site.state("a") == ("refused", "no memory")
    assert device.got("plan") == []
    assert site.values("r") == [1]
    site.push(TWO)
    assert len(device.got("plan")) == 1


def test_a_plan_that_an_earlier_aggregator_did_not_lower_is_sent_again(site):
    device = site.join("a")
    site.run(ONE)
    site.push(TWO)
    [plan] = device.got("plan")
    device.generation = plan["generation"]
    device.plans["p"]["refused"] = {"generation": plan["generation"], "reason": NOT_LOWERED}
    device.heartbeat()
    device.heartbeat()
    [again] = device.got("plan")
    assert again["generation"] > plan["generation"] and site.state("a") == ("pending", None)


def test_a_plan_too_large_for_a_device_is_refused_with_the_figures(site):
    device = site.join("a")
    device.heartbeat(limit=100)
    site.push(ONE)
    state, reason = site.state("a")
    assert (state, device.got("plan")) == ("refused", [])
    assert reason.endswith("the device accepts 100")


def test_an_old_version_lives_until_its_frames_have_drained(site):
    device = site.join("a")
    old = site.run(ONE)["version"]
    backlog = device.make_frame(1)
    site.run(TWO)
    site.commit(checkpoint=True)
    site.restart()
    device.heartbeat(backlog=1)
    device.send_frame(backlog)
    assert policy_view(site.aggregator, "p")["draining"] == [old]
    device.frame(10)
    assert policy_view(site.aggregator, "p")["draining"] == []
    assert site.values("r") == [1, 20]


def test_a_removed_policy_still_takes_the_backlog_of_an_offline_device(site):
    device = site.join("a")
    site.run(ONE)
    backlog = device.make_frame(1)
    site.wait(20_000)
    site.aggregator.remove("p", "test", site.now)
    assert at_once(policy_summaries(site.aggregator))[0]["state"] == "removing"
    device.heartbeat(backlog=1)
    device.obey()
    device.send_frame(backlog)
    device.frame()
    assert (at_once(policy_summaries(site.aggregator)), device.plans) == ([], {})
    assert site.values("r") == [1]


def test_an_aggregator_restored_from_a_backup_jumps_past_the_device(site, tmp_path):
    device = site.join("a")
    first = site.run(ONE)["version"]
    shutil.copytree(site.folder.path, tmp_path / "backup")
    site.run(TWO)
    site.run(ONE, "extra")
    newest = device.generation
    with closing(Site(tmp_path / "backup")) as restored:
        restored.devices, device.site = site.devices, restored
        device.heartbeat()
        assert all(m["generation"] > newest for m in device.inbox if "generation" in m)
        device.obey()
        assert {name: plan["digest"] for name, plan in device.plans.items()} == {"p": first}


@pytest.mark.parametrize(
    ("text", "files", "cause"),
    [
        ("r = s |> window 5m {n: count()}", {}, r"p\.policy:1:\d+: .*metres"),
        ("r = s |> filter valeu > 1 |> store", {}, r"p\.policy:1:17: (?s:.*)`value`"),
        ('r = s |> publish "plant/{device}"', {}, "--allow-topic plant/"),
        ('table t = file("t.csv") key id\n' + ONE, {}, r"sent along: t\.csv"),
        ('table t = file("t.csv") key id\n' + ONE, {"t.csv": b"x,y\na,2\n"}, r"t\.csv: .*id"),
    ],
)
def test_a_bad_push_is_refused_and_what_ran_goes_on(site, text, files, cause):
    device = site.join("a")
    site.run(TWO)
    with pytest.raises(RefusedError, match=cause):
        site.push(text, files=files)
    device.obey()
    device.frame(1)
    assert site.values("r") == [2]


def test_a_topic_that_is_no_longer_allowed_is_taken_off_the_devices(site):
    site.config = Config(allow_topics=("plant/",))
    site.restart()
    device = site.join("a")
    site.run('r = s |> publish "plant/{device}"')
    assert "p" in device.plans
    site.config = Config()
    site.restart()
    device.heartbeat()
    device.obey()
    assert device.plans == {}
    assert "--allow-topic plant/" in site.state("a")[1]


def test_a_replaced_device_loses_its_old_key_and_no_key_is_on_disk(site):
    device = site.join("a")
    with pytest.raises(RefusedError, match="already enrolled"):
        site.aggregator.enroll("a", {}, "test", site.now)
    key = site.aggregator.enroll("a", {}, "test", site.now, replace=True)
    device.heartbeat()
    assert site.view("a")["refused"] == {"signature": 1}
    site.commit(checkpoint=True)
    stored = b"".join(p.read_bytes() for p in site.folder.path.rglob("*") if p.is_file())
    assert key not in stored and key.hex().encode() not in stored
