// Live topics, read through the aggregator.

import { path } from "../api.js";
import { repeat } from "../poll.js";
import { parse } from "./signal.js";

const SILENT_MS = 5000; // it sends its state every second

/** Calls `onEvents(topic, events)` and `onState({problem, dropped})`. Returns what stops it. */
export function readRelay(api, device, onEvents, onState) {
  let connection;
  const stop = repeat(1000, async (isWanted) => {
    connection = new AbortController();
    let watchdog = setTimeout(() => connection.abort(), SILENT_MS);
    let problem = "the stream from the aggregator has stopped";
    try {
      const response = await api.open(path`devices/${device}/live`, connection.signal);
      for await (const { event, data } of events(response)) {
        if (event === "message") onEvents(data.topic, parse(data.payload));
        if (event !== "state") continue;
        clearTimeout(watchdog);
        watchdog = setTimeout(() => connection.abort(), SILENT_MS);
        onState({
          problem: data.broker ? null : "the aggregator cannot reach the broker",
          dropped: data.dropped,
        });
      }
    } catch (error) {
      if (error.status) problem = error.message;
    }
    clearTimeout(watchdog);
    if (isWanted()) onState({ problem });
  });
  return () => {
    stop();
    connection.abort();
  };
}

/** Server-sent events. EventSource cannot send a token, except in the address. */
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const blocks = (rest + chunk.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const found = /^event: (\w+)\ndata: /.exec(block);
      if (found) yield { event: found[1], data: JSON.parse(block.slice(found[0].length)) };
    }
  }
}
