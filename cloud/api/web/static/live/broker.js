// Live topics, read straight from the broker over a WebSocket.

import { blocksTopic, Twins, unpack } from "./blocks.js";
import { parse } from "./signal.js";

/**
 * Calls `onEvents(topic, events)` and `onState({problem, unreadable})`, or `onState({isBarred})`
 * if the aggregator's login may not read these topics. Returns what stops it.
 */
export function readBroker(api, { url, username, password }, device, filters, onEvents, onState) {
  let client;
  let wanted = true;
  const state = { problem: null, unreadable: 0 };
  const report = (problem) => wanted && onState(Object.assign(state, { problem }));
  const twins = new Twins();
  function receive(from, payload) {
    const isBlock = from === blocksTopic(device);
    const found = isBlock ? unpack(payload, device) : { topic: from, rows: parse(`${payload}`) };
    if (!found) onState(Object.assign(state, { unreadable: state.unreadable + 1 }));
    else if (!twins.isSecond(found.topic, found.rows, isBlock)) onEvents(found.topic, found.rows);
  }
  // A broker that the aggregator runs has a login for each token, which is new at each start.
  let reads = "";
  async function login() {
    if (username) return { username, password };
    const viewer = await api.get("broker/viewer").catch(() => null);
    reads = viewer?.reads ?? "";
    return viewer ? { username: viewer.username, password: viewer.password } : {};
  }
  // The library is large, so only those who use it load it.
  Promise.all([import("../vendor/mqtt.js"), login()])
    .then(([{ connect }, user]) => {
      if (!wanted) return;
      if (!filters.every((filter) => filter.startsWith(reads))) return onState({ isBarred: true });
      client = connect(url, {
        ...user,
        keepalive: 5,
        connectTimeout: 5000,
        reconnectOnConnackError: true,
        resubscribe: false,
        timerVariant: "native", // its other timers need a worker, which the page may not start
      });
      // A page is never told why TLS failed.
      let cause = url.startsWith("wss:") ? "does this browser trust its certificate?" : null;
      client.on("connect", () => {
        cause = null;
        // One at a time, since a managed broker takes only a few in a request.
        Promise.all(filters.map((filter) => client.subscribeAsync(filter))).then(
          () => report(null),
          () => client.connected && report("the broker refuses these topics to this user"),
        );
        // If this one is refused, the same rows still come as JSON, by way of the aggregator.
        client.subscribe(blocksTopic(device), () => {});
      });
      client.on("error", async (error) => {
        cause = error.message;
        Object.assign(client.options, await login());
      });
      client.on("close", () =>
        report(`no connection to the broker at ${url}${cause ? ` (${cause})` : ""}`),
      );
      client.on("message", (topic, payload, packet) => {
        if (!packet.retain) receive(topic, payload); // a retained one is not live
      });
    })
    .catch((error) => report(`cannot read from the broker (${error.message})`));
  return () => {
    wanted = false;
    client?.end(true);
  };
}
