"""A device's key and tags, changed while it runs."""

COUNT = "r = s |> store\nn = s |> by all |> window all {value: count()} |> store"


def test_a_rotated_key_stops_the_old_one_and_no_frame_is_lost_or_taken_twice(site):
    device = site.join("a")
    site.run(COUNT)
    taken, waiting = device.make_frame(1), device.make_frame(2)
    device.send_frame(taken)
    key = site.aggregator.rotate_key("a", "ana", site.now)
    device.send_frame(waiting)
    assert site.values("r") == [1]
    assert site.view("a")["status"] == "offline"
    site.restart()
    device.key = key
    device.send_frame(taken)
    device.send_frame(waiting)
    assert site.values("r") == [1, 2]


def test_a_revoked_device_is_shut_out_until_it_gets_a_new_key(site):
    device = site.join("a")
    site.run(COUNT)
    site.aggregator.revoke_key("a", "ana", site.now)
    site.commit(checkpoint=True)
    site.restart()
    frame = device.make_frame(1)
    device.send_frame(frame)
    view = site.view("a")
    assert (view["revoked"], view["online"], view["refused"]) == (True, False, {"revoked": 1})
    device.key = site.aggregator.rotate_key("a", "ana", site.now)
    device.send_frame(frame)
    assert site.values("r") == [1]
    actions = [change.action for _, _, change in site.history.changes(device="a")]
    assert actions == ["rotate key", "revoke key", "enroll"]


def test_policies_follow_a_change_of_tags(site):
    device = site.join("a", kind="lathe", line=1)
    site.run('devices kind == "press"\nr = s |> map {value: tags.line} |> store')
    for tags in {"kind": "press", "line": 2}, {"kind": "press", "line": 3}, {}:
        site.aggregator.commands.set_tags("a", tags, "ana", site.now)
        site.commit()
        device.obey()
        device.frame(0)
    assert site.values("r") == [2, 3]
    assert device.plans == {}
