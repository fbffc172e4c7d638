"""What the machines run: a policy whose every row is accounted for, and one that comes and goes."""

NAME, GUARDS = "plant", "guards"
LEASE_MS = 2000
# Every version has these rules, so they keep their state through pushes. Each row says which
# samples it came from. `local` is cut after its filter, and so runs on the aggregator.
STEADY_RULES = """
raw = s |> map {lo: n, hi: n} |> store
each = s |> window 2s {lo: min(n), hi: max(n), k: count(), v: sum(v)} |> store
local = s |> filter hour(ts, "UTC") >= 0 |> window 3s {lo: min(n), hi: max(n), k: count()} |> store
hot = s |> alarm when v > 5 for 1s |> store
"""
# The streams that each output rests on, and whether it reads the field that can be null.
INPUTS = {
    "fan": {"s": False},
    "heater": {"s": True},
    "siren": {"t": True},
    "pump": {"s": False, "t": True},
    "valve": {"s": False, "t": True},
}
GUARD_NAMES = ("level", "high"), ("depth", "peak")  # of its reading and its alarm


def policy_text(version: int, fleet_rule: str) -> str:
    return f"""param gain = {version % 2 + 1}
stream operator = posted
{STEADY_RULES}{fleet_rule}
mark = s |> window {version + 4} {{version: {version}, gain: gain}} |> store latest
while hot.active and fresh(operator, 3s) lease {LEASE_MS}ms {{
  detail = s |> publish "live/{{device}}" |> actuate fan = true
}}
"""


def guards_text(version: int) -> str:
    """Each output is one that a dead sensor would leave on, or turn on."""
    reading, alarm = GUARD_NAMES[version]
    return f"""stream t
{reading} = t |> filter v >= 0 |> map {{hi: n}} |> store latest
{alarm} = t |> alarm when v > 5 for 1s |> store |> actuate siren = active
warm = s |> window 3s {{most: max(v)}} |> actuate heater = (most ?? 0) < 20
fill = s |> map {{n}} |> actuate pump = (t.v ?? 0) < 20
while (t.v ?? 0) < 20 {{
  flow = s |> map {{n}} |> actuate valve = true
}}
"""
