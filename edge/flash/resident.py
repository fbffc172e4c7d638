"""The functions that stay in a small heap: those that run for each sample or each turn of the loop.

The other functions of these modules are paged. A module that is not listed stays whole, once a
plan or a driver has imported it.
"""

RESIDENT = {
    "edge.agent.actuators": "poll due_ms ask _allowed catch_up _engine _review _activation",
    "edge.agent.clock": "run_to",
    "edge.agent.core": "poll changes messages wait_ms _cut_if_due _heartbeat_due_ms",
    "edge.agent.driver": "due _slot_at _time read",
    "edge.agent.framer": "pending",
    "edge.agent.inbox": "",
    "edge.agent.news": "report",
    "edge.agent.outbox": "to_send",
    "edge.agent.payload": "add_rows",
    "edge.agent.plans": "save_states",
    "edge.agent.policy": "call demands expire lease_times _lent_gates",
    "edge.agent.publisher": "advance take due_us has_room",
    "edge.agent.sampler": "adjust run_to due_us wake_us fault _dues _read _turn_ends",
    "edge.agent.saves": "",
    "edge.agent.why": "expired",
    "edge.engine.alarm": "push",
    "edge.engine.core": "push_block event advance due running drain schedule deliver "
    "begin_deadlines begin_input set_timer defer",
    "edge.engine.gates": "activation any_open",
    "edge.engine.integers": "accepts horizon measure _totals _scan",
    "edge.engine.operations": "",
    "edge.engine.program": "amount deliver",
    "edge.engine.stage": "state passed entry clock key_of wake ring",
    "edge.engine.tracing": "",
    "edge.engine.windows": "spans opened",
    "edge.micropython.flash": "",
    "edge.micropython.link": "serve send wait_ms _write",
    "edge.micropython.mqtt": "",
    "edge.micropython.shell": "run _now_us",
    "edge.micropython.wifi": "is_up",
    "protocol.columns": "",
    "protocol.messages": "",
}
