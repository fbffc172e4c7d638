"""Webhooks: the queue on a fake clock, and its delivery to a real server."""

import json

import pytest

from tests.end_to_end.plant import until
from wellhead.cloud.aggregator.outside import queues

HOOK = 'stream e = posted\nw = e |> post "{url}/in/{{device}}"'
POLICY = HOOK.format(url="http://hooks.example")


def due(site):
    return list(site.aggregator.outside.posts())


@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_post_waits_for_the_disk_keeps_its_key_and_never_returns(site, checkpoint):
    site.push(POLICY)
    for n in 1, 2:
        site.post("e", device="a/b", n=n)
    assert not due(site)
    site.commit(checkpoint)
    [(name, first)] = due(site)
    assert first.url == "http://hooks.example/in/a%2Fb"
    assert json.loads(first.body) == {"ts": site.now.us // 1000, "device": "a/b", "n": 1}
    site.restart()
    assert due(site) == [(name, first)]
    site.aggregator.outside.settle(name, first.key, site.now)
    site.commit(checkpoint)
    site.restart()
    [(_, second)] = due(site)
    assert json.loads(second.body)["n"] == 2 and second.key != first.key


def test_the_clock_alone_can_cause_a_post(site):
    site.push(POLICY.replace("e |>", "e |> window 1s {n: count()} |>"))
    site.post("e", device="a")
    site.commit()
    site.wait(1000)
    assert [json.loads(post.body)["n"] for _, post in due(site)] == [1]


def test_every_drop_is_counted(site, monkeypatch):
    monkeypatch.setattr(queues, "MAX_POSTS", 3)
    site.push(POLICY)
    for device in "a", "b", "..", "c", "d", "e":
        site.post("e", device=device)
    site.push("stream e = posted\nr = e |> store")  # what was promised still goes
    assert [post.device for _, post in due(site)] == ["c", "d", "e"]
    assert site.aggregator.outside.view("p")[0]["counters"] == {
        "dropped: `.` or `..` cannot be a part of a URL's path": 1,
        "dropped: the queue was full": 2,
    }
    site.aggregator.remove("p", "test", site.now)
    assert not due(site) and site.counters["not posted: the policy was removed"] == 3


def test_retries_keep_the_order_and_hold_up_nobody_else(live, web):
    failures = [(500, b""), (503, b"", {"Retry-After": 1})]

    def answer(request):
        if request.path == "/in/slow":
            return web.hang()
        if request.path == "/in/a" and failures:
            return failures.pop()
        return (400, b"no such device") if request.path == "/in/bad" else b""

    web.answer = answer
    live.start(f'allow_hosts = ["{web.host}"]')
    live.push(HOOK.format(url=web.url))
    live.send("e", *({"device": d, "n": n} for n, d in enumerate(["slow", "bad", "a", "a"])))
    until(lambda: live.source("w")["queued"] == 1, "all but the slow one")
    tries = [request for request in web.requests if request.path == "/in/a"]
    assert [json.loads(request.body)["n"] for request in tries] == [2, 2, 2, 3]
    assert len({request.headers["Idempotency-Key"] for request in tries}) == 2
    assert tries[1].at_s - tries[0].at_s >= 1
    assert live.source("w")["counters"] == {"delivered": 2, "dropped: HTTP 400": 1}
    web.released.set()
    live.close()  # it waits for the answer
    live.start()
    assert (live.source("w")["queued"], len(web.requests)) == (0, 6)


def test_kill_9_repeats_only_the_post_on_its_way_and_under_the_same_key(plant, web):
    web.answer = lambda request: web.hang() if len(web.requests) == 4 else b""
    plant.serve("--allow-host", web.host)
    plant.http.put("/api/policies/p", json={"text": HOOK.format(url=web.url)}).raise_for_status()
    plant.http.post("/api/streams/e", json=[{"n": n} for n in range(6)]).raise_for_status()
    until(lambda: len(web.requests) == 4, "the fourth post")
    plant.kill(plant.server)
    plant.serve("--allow-host", web.host)
    until(lambda: plant.get("policies/p")["sources"][0]["queued"] == 0, "the queue to empty")
    assert [json.loads(request.body)["n"] for request in web.requests] == [0, 1, 2, 3, 3, 4, 5]
    keys = [request.headers["Idempotency-Key"] for request in web.requests]
    assert keys[3] == keys[4] and len(set(keys)) == 6
