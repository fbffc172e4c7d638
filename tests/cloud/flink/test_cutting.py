"""What stays at an aggregator, what goes to the cluster, and what is refused."""

import tomllib
from pathlib import Path

import pytest

from wellhead.cloud.language import compile_policy
from wellhead.cloud.language.explanation import explain
from wellhead.cloud.runtime import PolicyRuntime
from wellhead.cloud.runtime.cutting import cut, refusal
from wellhead.simulator.worlds.world import example_policy

WIDE = "w = s |> by zone |> window 1s {n: count()}"
REFUSED = [
    (WIDE + ' |> store |> publish "live/x"', "cannot `publish`"),
    (WIDE + ' |> post "http://127.0.0.1/x"', "cannot `post`"),
    (WIDE + "\nr = s |> filter w[zone].n > 1 |> store", "`w` runs on the cluster"),
    (WIDE + "\nwhile w[0].n > 1 { r = s |> store }", "`w` runs on the cluster"),
    ("stream p = posted\n" + WIDE + ' |> filter n > p["x"].n |> store', "cannot look up `p`"),
    ("stream p = posted\nwhile p.on { r = s |> near 5m within 1s |> store }", "inside `while`"),
    ("a = s |> map {v}\nr = s |> filter a[partner].v > 1 |> store", "`a` of other devices"),
    ("param d = 5m\nr = s |> near d within 1s |> store", "give `d` a range"),
    (WIDE + "\nquery q() = w |> take 1", "a rule that ends in `store`"),
    (
        WIDE + ' |> store\nquery q() = w |> filter presence["a"].online',
        "`presence` of other devices",
    ),
    (
        'table t = http("http://127.0.0.1/{zone}") key zone\n'
        + WIDE
        + " |> set {x: t[zone].x} |> store",
        "fetched by key",
    ),
    (
        "r = s" + "".join(f" |> by {key} |> dedupe v within 1s" for key in "abcd") + " |> store",
        "3 times",
    ),
    (example_policy("friends"), "cannot look up `status`"),
]


@pytest.mark.parametrize(("text", "reason"), REFUSED)
def test_a_refusal_has_a_place_and_a_reason(text, reason):
    found = refusal(compile_policy(text, name="p"), clustered=True)
    assert found.startswith("p.policy:") and reason in found


@pytest.mark.parametrize("name", ["shopfloor", "fleet", "car"])
def test_rules_of_one_device_need_no_cluster_and_are_left_as_they_are(name):
    policy = compile_policy(example_policy(name))
    before = policy.aggregator_plan
    assert refusal(policy, clustered=False) is None
    assert cut(policy).cluster_plan is None and policy.aggregator_plan == before


def test_without_a_cluster_a_fleet_wide_rule_is_refused():
    assert "serve --cluster" in refusal(compile_policy(WIDE + " |> store"), clustered=False)


def test_every_aggregator_can_look_up_a_posted_stream():
    text = 'stream p = posted\nr = s |> filter v > p["limits"].v |> store'
    assert refusal(compile_policy(text), clustered=False) is None


def test_stages_share_a_hop_while_their_key_allows():
    text = WIDE + " |> by zone, n |> dedupe n within 5s |> by n |> dedupe zone within 5s |> store"
    policy = cut(compile_policy(text + "\nquery q() = w |> take 1"))
    plans = policy.aggregator_plan, policy.cluster_plan
    stages = [stage for plan in plans for piece in plan["pieces"] for stage in piece["stages"]]
    assert [(s["hop"], s["by"]) for s in stages if s["op"] == "hand"] == [(0, ["zone"]), (1, ["n"])]
    assert policy.cluster_rules == {"w"} and policy.aggregator_plan["queries"]["q"]["stored"] == "w"


def test_explain_shows_what_the_cluster_runs():
    stages = explain(cut(compile_policy(WIDE + " |> store\nr = s |> store")))["stages"]
    places = [(each["rule"], each["place"]) for each in stages if each["stage"] != "by zone"]
    assert places == [("w", "device"), ("w", "cluster"), ("w", "cluster"), ("r", "aggregator")]


def test_the_policy_of_every_case_is_refused_or_compiles_on_both_sides():
    paths = sorted((Path(__file__).parents[2] / "cases").glob("*.toml"))
    cases = [case for path in paths for case in tomllib.loads(path.read_text("utf-8"))["case"]]
    with_a_part = 0
    for policy in (compile_policy(case["policy"]) for case in cases if "expect" in case):
        if refusal(policy, clustered=True) is None:
            PolicyRuntime(cut(policy), print)
            if policy.cluster_plan:
                policy.aggregator_plan, with_a_part = policy.cluster_plan, with_a_part + 1
                PolicyRuntime(policy, print)
    assert with_a_part >= 5
