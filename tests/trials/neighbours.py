"""A real `serve` with a runaway policy, then stalled clients and a flood beside a quiet device."""

import shutil
import socket
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import httpx
import paho.mqtt.client as mqtt

from tests.end_to_end.plant import Plant, free_port, until
from tests.trials.flood import QUIET, cpu_s, resident_mib
from wellhead.cloud.aggregator.worker import TOO_FAR_BEHIND, TOO_SLOW
from wellhead.cloud.storage.history import History
from wellhead.protocol import topics

STALLED, SECONDS = 60, 20
RUNAWAY = "stream go = posted\nr = go |> window 1us fill {n: count()} |> store"


def stalled_export(plant, token):
    """Asks for more than the sockets hold, and reads none of it."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", httpx.URL(plant.url).port))
    head = f"Host: h\r\nAuthorization: Bearer {token}\r\n\r\n"
    connection.sendall(f"GET /api/policies/bulk/rules/r/rows HTTP/1.1\r\n{head}".encode())
    return connection


@contextmanager
def flooding(port, sent):
    """A device with the wrong key, which offers up to 1,000 messages a second."""
    stop, client = threading.Event(), mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.connect("127.0.0.1", port)
    client.loop_start()

    def flood():
        while not stop.wait(0.1):
            for _ in range(100):
                sent.append(client.publish(topics.up("broken"), bytes(1000)).rc == 0)

    thread = threading.Thread(target=flood)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        client.publish(topics.up("broken"), b"", qos=1).wait_for_publish(30)  # after all the others
        sent.append(True)
        client.disconnect()
        client.loop_stop()


def refused(plant):
    counters = plant.get("status")["counters"]
    return sum(n for what, n in counters.items() if what.startswith(("refused", "not read")))


def run(plant, mosquitto):
    def push(name, text):
        plant.http.put(f"/api/policies/{name}", json={"text": text}).raise_for_status()

    def post(stream, body):
        plant.http.post(f"/api/streams/{stream}", json=body).raise_for_status()

    port = free_port()
    plant.mosquitto(mosquitto, port)
    plant.serve("--broker", f"mqtt://127.0.0.1:{port}")
    plant.agent("quiet", '\n[streams.tick]\ndriver = "counter"\nrate = 10\n')
    until(lambda: all(d["online"] and d["streams"] for d in plant.get("devices")), "the agent")
    plant.http.post("/api/devices", json={"device": "broken"}).raise_for_status()
    push("bulk", "stream text = posted\nr = text |> store")
    for _ in range(40):
        post("text", [{"device": "a", "text": "x" * 5000}] * 100)
    push("runaway", RUNAWAY)
    before_s = cpu_s(plant.server)
    post("go", {"device": "a"})
    reasons = TOO_SLOW, TOO_FAR_BEHIND
    until(lambda: plant.get("policies/runaway")["reason"] in reasons, "the runaway's end", 90)
    held_s = cpu_s(plant.server) - before_s
    push("quiet", QUIET)
    post("visit", {"device": "quiet"})
    until(lambda: plant.rows("quiet", "detail"), "the lease")
    token = plant.http.post("/api/tokens", json={"name": "slow", "role": "view"}).json()["token"]
    history, memory, delays_s, sent = History(plant.folder.store), {}, {}, []
    with ExitStack() as stack:
        for _ in range(STALLED):
            stack.enter_context(stalled_export(plant, token))
        stack.enter_context(flooding(port, sent))
        began_s = time.time()
        while (elapsed_s := time.time() - began_s) < SECONDS:
            memory.setdefault(int(elapsed_s) // 5, resident_mib(plant.server))
            for t, _ in history.rows("quiet", "high", int(began_s * 1e6)):
                delays_s.setdefault(t, time.time() - t / 1e6)
            time.sleep(0.1)
        exported = len(plant.rows("bulk", "r"))
    until(lambda: refused(plant) >= sum(sent), "every flooded message to be counted")
    detail = [row["value"] for row in plant.rows("quiet", "detail")]
    return {
        "flooded": sum(sent),
        "exported_meanwhile": exported,
        "runaway_cpu_s": round(held_s, 1),
        "mib_every_5s": list(memory.values()),
        "alarms": len(delays_s),
        "alarm_worst_s": round(max(delays_s.values()), 3),
        "lent_samples": len(detail),
        "lent_samples_missing": detail[-1] - detail[0] + 1 - len(detail),
        "counters": plant.get("status")["counters"],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, closing(Plant(Path(folder))) as opened:
        found = run(opened, shutil.which("mosquitto") or "/usr/sbin/mosquitto")
    print(found)
    assert found["runaway_cpu_s"] < 10 and found["exported_meanwhile"] == 4000
    assert found["lent_samples_missing"] == 0 and found["alarms"] > 0.8 * SECONDS
