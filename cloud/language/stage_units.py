"""The declared units of what each stage reads. Its state does not outlast a change of them."""

from wellhead.cloud.language.model import Step
from wellhead.cloud.language.planner import Planner
from wellhead.protocol.graph import items
from wellhead.protocol.needs import Reading

Units = dict[str, set[str]]  # for each field, those of the readings that it is made from


def stage_units(planner: Planner) -> dict[str, str]:
    """For the id of each state that is made from fields with units: those fields and units."""
    steps: dict[str, list[Step]] = {}
    for placed in planner.placements:
        steps.setdefault(placed.rule, []).append(placed.step)
    of_flows: dict[str, Units] = {}
    found: dict[str, str] = {}
    for flow in sorted(planner.policy.flows.values(), key=lambda flow: flow.stream is None):
        if flow.stream:
            of_flows[flow.name] = {name: {unit} for name, unit in flow.stream.units.items()}
            continue
        units = of_flows[flow.source]
        for step in steps.get(flow.label, ()) if units or any(of_flows.values()) else ():
            read = [f"{name} {sorted(units[name])}" for name in step.uses.named if units.get(name)]
            if read:
                found |= dict.fromkeys(_state_ids(step), ", ".join(sorted(read)))
            units = _after(step, units, of_flows.get(step.side or "", {}))
        of_flows[flow.name] = units
    return found


def _state_ids(step: Step) -> list[str]:
    terms = [item for item in items(step.spec) if type(item) is list and item[:1] == ["memory"]]
    ids = [step.spec.get("id"), *(term[1] for term in terms if len(term) > 2)]
    return [name for name in ids if type(name) is str]


def _after(step: Step, units: Units, side: Units) -> Units:
    after = dict(units) if step.passes or step.action else {}
    for name, expression in step.writes.items():
        sources = Reading([expression], step.spec.get("totals")).fields
        after[name] = set().union(*(units.get(source, ()) for source in sources))
    for name, theirs in side.items() if step.op == "merge" else ():
        after[name] = after.get(name, set()) | theirs
    return after
