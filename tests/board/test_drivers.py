"""How the agent reads drivers, on stand-in pins. tests/firmware has the drivers themselves."""

from itertools import pairwise

import pytest

from tests.edge.agent.bench import planned

ADC = '[streams.s]\ndriver = "adc"\npin = 26\nscale = 65535\nrate = {}\n'
RELAY = '[outputs.relay]\ndriver = "gpio"\npin = 17\nsafe = false\ninvert = true\n'
ALL = "r = s |> store"


def test_a_slow_adc_is_read_from_the_loop_on_time(board):
    board.start(ADC.format(5), ALL)
    board.run(3000)
    assert {b[1] - a[1] for a, b in pairwise(board.results)} == {200_000} and board.gaps == []
    errors_ms = [(t / 1000 - record["value"] / 160) % 409.6 for _, t, record in board.results]
    assert len(errors_ms) > 10 and max(errors_ms) - min(errors_ms) < 6


def test_a_hardware_counter_gives_the_edges_that_came_while_the_loop_slept(board, monkeypatch):
    monkeypatch.setattr("wellhead.edge.flash.sampling.counted", lambda *_: ["s"])
    board.start('[streams.s]\ndriver = "pulses"\npin = 4\npull = "down"\nedge = "falling"\n', ALL)
    for edges in (5000, 7):
        board.run(1500)
        board.do(f"machine.Counter.edges += {edges}")
    board.run(2500)
    assert [count for count in board.column() if count] == [5000, 7] and board.gaps == []
    assert board.column("total")[-1] == 5007
    assert board.value("(machine.Counter.wiring, machine.pins[4].level)") == ((0, 2), 0)


def block_sizes(board, ms):
    board.do("time.ours = modules['wellhead.edge.engine.core'].Engine")
    board.do("time.sizes, time.push = [], time.ours.push_block")
    board.do(
        "time.ours.push_block = lambda *a: time.sizes.append(len(a[2].samples)) or time.push(*a)"
    )
    board.run(ms, 500)
    return board.value("time.sizes")


def test_kernels_get_long_blocks_and_a_new_rate_loses_none_of_them(roomy_board):
    board = roomy_board
    totals = "r = s at {} |> window 250 {{n: count(), low: min(value), high: max(value)}} |> store"
    board.start(ADC.format(10_000), totals.format("10kHz"))
    board.run(500)
    sizes = block_sizes(board, 3000)
    assert sum(sizes) / len(sizes) > 600  # a block waits for a third of the ring of 2,000
    assert {b[1] - a[1] for a, b in pairwise(board.results)} == {25_000}
    spans = {round((r["high"] - r["low"]) * 4095 / 65535) for r in board.records()}
    assert spans <= {249, 4095}  # the second where the ramp starts again
    board.run(80, 80)
    board.push(planned(totals.format("5kHz")))
    board.run(500)
    assert board.gaps == []


@pytest.mark.parametrize(
    ("stages", "longest_ms"),
    [("window 20 {v: max(value)} |> actuate relay = v > 0", 21), ("actuate relay = value > 0", 6)],
)
def test_an_output_does_not_wait_for_a_long_block(roomy_board, stages, longest_ms):
    board = roomy_board
    board.start(ADC.format(10_000) + RELAY, "r = s |> " + stages)
    board.run(200)
    assert longest_ms - 2 < max(block_sizes(board, 500)) / 10 <= longest_ms
    assert board.gaps == []


def test_a_wrong_pin_and_a_failing_function_are_reported_and_stop_nothing_else(board):
    own = "n = 0\ndef read():\n    global n\n    n += 1\n    return 1 / (n - 3)\n"
    (board.folder / "own.py").write_text(own)
    tables = '[streams.s]\ndriver = "python"\nfile = "own.py"\nrate = 10\n'
    tables += '[streams.bad]\ndriver = "adc"\npin = 47\nrate = 1\n'
    board.start(tables, ALL + "\nq = bad |> store")
    board.run(1000)
    faults = {name: found["fault"] for name, found in board.heartbeat["streams"].items()}
    assert "ZeroDivisionError" in faults["s"] and "invalid pin" in faults["bad"]
    board.until(lambda: len(board.results) > 2)
    assert board.column()[:3] == [-0.5, -1, 1]


def test_replayed_decimals_reach_the_kernel_and_keep_their_values(board):
    (board.folder / "v.tsv").write_text("".join(f"{n % 20 / 1000:.3f}\t1\n" for n in range(130)))
    tables = '[streams.s]\ndriver = "replay"\nfile = "v.tsv"\nrate = 1000\nloop = true\n'
    board.start(tables, "r = s |> filter value > 0.009 |> window 60 {m: mean(value)} |> store")
    board.run(1000)
    assert board.column("m")[:5] == [pytest.approx(0.0145)] * 5
    assert board.value("'wellhead.edge.engine.viper' in modules")
