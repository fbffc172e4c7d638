"""`Replay`, and `wellhead run` on real recordings."""

import csv
import json
import math
import tracemalloc
from collections import defaultdict
from statistics import fmean
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from wellhead.cli.main import build
from wellhead.cloud.language.plugins import PluginError, Plugins, load
from wellhead.edge import formats
from wellhead.simulator import Replay

APP = build(["run", "check", "explain"])
BUFFERS = [
    (formats.text, "PIECE_BYTES"),
    (formats.delimited, "_SAMPLE_CHARS"),
    (formats.ordering, "RUN_CHARS"),
    (formats.spool, "_MEMORY_BYTES"),
    (formats.recording, "BATCH_ROWS"),
]


@pytest.fixture
def wellhead(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(policy, *arguments, command="run", **files):
        for name, text in {"p.policy": policy, **{f"{n}.csv": t for n, t in files.items()}}.items():
            (tmp_path / name).write_text(text, encoding="utf-8")
        done = CliRunner().invoke(
            APP, [command, "p.policy", *map(str, arguments)], catch_exceptions=False
        )
        lines = done.stdout.splitlines()
        done.rows = [json.loads(line) for line in lines if line.startswith("{")]
        return done

    return call


@pytest.mark.parametrize("name", ["healthy", "early", "failing"])
def test_the_rms_of_a_bearing(wellhead, recordings, name):
    path = recordings / "bearing" / f"{name}.tsv"
    values = [float(line.split()[0]) for line in path.read_text().splitlines()]
    (row,) = wellhead(
        "o = s |> window 2s {r: rms(value)} |> store", "-i", path, "--rate", 20000
    ).rows
    assert row["r"] == pytest.approx(math.sqrt(fmean(v * v for v in values)))


def test_daily_means_of_a_machine_whose_clock_steps_back(wellhead, recordings):
    path = recordings / "nab" / "machine_temperature_system_failure.csv"
    days = defaultdict(list)
    for line in csv.DictReader(path.read_text().splitlines()):
        days[line["timestamp"][:10]].append(float(line["value"]))
    rows = wellhead("o = s |> window 1d {m: mean(value)} |> store", "-i", path).rows
    assert [row["m"] for row in rows] == pytest.approx([fmean(days[day]) for day in sorted(days)])


@pytest.mark.parametrize(
    ("file", "field", "options", "events"),
    [
        ("skab/other_7.csv", "`Volume Flow RateRMS`", [], 1090),
        (
            "fleet/capmetro_2015-03-08.csv",
            "speed",
            ["--device-field", "vehicle_id", "--split"],
            12354,
        ),
        ("obd/emergency_braking.csv", "`Vehicle Speed Sensor [km/h]`", [], 39110),
    ],
)
def test_recordings_are_read_as_they_are(wellhead, recordings, file, field, options, events):
    policy = f"o = s |> window 1h {{n: count(), top: max({field})}} |> store"
    rows = wellhead(policy, "-i", recordings / file, *options).rows
    assert sum(row["n"] for row in rows) == events
    assert max(row["top"] for row in rows) > 20


@pytest.mark.parametrize("step", [1, 7919], ids=["sorted", "unsorted"])
def test_memory_does_not_grow_with_the_file(wellhead, tmp_path, monkeypatch, step):
    # Tracing is slow, so the files and every buffer are an eighth of their real size.
    for module, name in BUFFERS:
        monkeypatch.setattr(module, name, getattr(module, name) // 8)
    peaks = []
    for count in 10, 7500, 22_500:  # the first does the importing
        lines = (f"{1735689600 + index * step % count},{index}\n" for index in range(count))
        (tmp_path / "big.csv").write_text("ts,v\n" + "".join(lines))
        tracemalloc.start()
        rows = wellhead("o = s |> window 1d {n: count(v)} |> store", "-i", "big.csv").rows
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert sum(row["n"] for row in rows) == count
    assert peaks[2] < 1.5 * peaks[1]


def test_files_are_merged_in_time_order_and_cut_at_until(wellhead):
    files = {"a": "ts,v\n1,1\n3,3\n9,9\n", "b": "ts,v\n2,2\n3,4\n"}
    done = wellhead(
        "o = x |> merge y |> store",
        "-i",
        "x=a.csv",
        "-i",
        "y=b.csv",
        "--time-unit",
        "ms",
        "--until",
        5,
        **files,
    )
    assert [row["v"] for row in done.rows] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-i", "nowhere.csv"], "nowhere.csv"),
        (["-i", "t=a.csv"], "no stream `t`"),
        (["-i", "a.csv", "--set", "limt=1"], "did you mean `limit`?"),
        (["-i", "a.csv", "--set", "limit=99"], "must be in 0..9"),
        (["-i", "a.csv", "--set", "limit=high"], "needs a number"),
        (["-i", "a.csv", "--table", "t=a.csv"], "no table `t`"),
        (["-i", "a.csv", "--query", "q"], "no query `q`"),
        (["-i", "a.csv", "--engine", "rust"], "no engine `rust`"),
        (["-i", "a.csv", "--format", "xml"], "--format must be"),
        (["-i", "a.csv", "--until", "soon"], "--until"),
        (["-i", "a.csv", "--plugin", "nowhere"], "cannot load the plug-in nowhere"),
    ],
)
def test_a_bad_option_exits_with_2(wellhead, options, words):
    policy = "param limit = 1 in 0..9\no = s |> filter v > limit |> store"
    done = wellhead(policy, *options, a="ts,v\n1735689600,5\n")
    assert (done.exit_code, done.stdout) == (2, "")
    assert words in done.stderr


def test_csv_is_safe_in_a_spreadsheet_and_counters_go_to_standard_error(wellhead):
    policy = "o = s |> set {w: v * 2} |> store"
    done = wellhead(policy, "-i", "a.csv", "--format", "csv", a="ts,v\n1735689600,=A1\n")
    assert done.stdout == "_rule,ts,device,v,w\no,1735689600000,local,'=A1,\n"
    assert done.stderr == "wrong_type: 1\n"


def test_a_unit_is_converted_or_refused(wellhead):
    policy, file = 'stream s {v: float "°C"}\no = s |> store', "ts,v\n1735689600,50\n"
    assert wellhead(policy, "-i", "a.csv", "--unit", "s.v=°F", a=file).rows[0][
        "v"
    ] == pytest.approx(10)
    assert "cannot be converted" in wellhead(policy, "-i", "a.csv", "--unit", "s.v=m").stderr


def test_check_reads_the_tables_too(wellhead):
    policy = 'table t = file("t.csv") key id\no = s |> filter v > t[device].limt |> store'
    assert "did you mean `limit`?" in wellhead(policy, command="check", t="id,limit\na,1\n").stderr
    assert wellhead(policy.replace("limt", "limit"), command="check").rows[0]["ok"]
    repeated = wellhead(policy.replace("limt", "limit"), command="check", t="id,limit\na,1\na,2\n")
    assert repeated.rows[0]["ok"] and "has the key `a` more than once" in repeated.stderr


def test_an_event_with_no_time_is_refused_and_nothing_before_it_is_lost():
    replay = Replay("o = s |> store")
    with pytest.raises(ValueError, match="needs a `ts`"):
        replay.push("s", [{"ts": 1, "v": 1}, {"v": 2}])
    assert [row["v"] for row in replay.close()] == [1]


def count_up(state, event, step):
    state["n"] = state.get("n", 0) + step
    return [{"v": event["v"], "n": state["n"]}]


MODULE = SimpleNamespace(
    FUNCTIONS={"inverse": lambda x: 1 / x},
    AGGREGATES={"widest": lambda values: max(values) - min(values)},
    STAGES={"count_up": count_up},
)


@pytest.mark.parametrize("how", [{}, {"split": True}, {"engine": "reference"}])
def test_plugins_run_and_their_faults_are_counted(how):
    plugins = Plugins()
    plugins.add(MODULE)
    text = "o = s |> count_up(2) |> window 3 {w: widest(inverse(v)), n: last(n)} |> store"
    replay = Replay(text, plugins=plugins, **how)
    (row,) = replay.push("s", [{"ts": ts, "v": v} for ts, v in enumerate([1, 0, 4])])
    assert (row["w"], row["n"]) == (0.75, 6)
    assert "engine" in how or replay.counters["plugin_failed:inverse"] == 1


def test_plugins_are_found_through_entry_points(tmp_path, monkeypatch):
    (tmp_path / "twice.py").write_text("FUNCTIONS = {'twice': lambda x: 2 * x}")
    (tmp_path / "hollow.py").write_text("")
    (info := tmp_path / "twice-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: twice\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[wellhead.plugins]\ntwice = twice\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert Replay("o = s |> map {v: twice(v)} |> store").push("s", [{"ts": 0, "v": 4}])[0]["v"] == 8
    with pytest.raises(PluginError, match="defines none of"):
        load(["hollow"])


@pytest.mark.parametrize("split", [False, True])
def test_an_integer_past_64_bits_is_null(split):
    rows = Replay("o = s |> store", split=split).push("s", [{"ts": 0, "a": 2**64 - 1, "b": 2**64}])
    assert (rows[0]["a"], rows[0]["b"]) == (2**64 - 1, None)


@pytest.mark.parametrize("end", ["\r", "\r\n"])
def test_any_line_ending_ends_a_statement(end):
    assert len(Replay(f"# note{end}a = s{end}o = a{end} |> store").push("s", [{"ts": 0}])) == 1


def test_the_time_between_events_is_exact_to_the_microsecond():
    replay = Replay("o = s |> filter ts - prev(ts) == 100us |> store")
    assert len(replay.push("s", [{"ts": 1735689600000.1}, {"ts": 1735689600000.2}])) == 1


def test_a_cell_includes_its_start():
    (row,) = Replay("o = s |> map {y: coarse(lat, 0.1)} |> store").push(
        "s", [{"ts": 0, "lat": 48.3}]
    )
    assert row["y"] == 48.35
