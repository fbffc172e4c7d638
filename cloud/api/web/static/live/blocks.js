// A board's packed blocks, as rows. The aggregator publishes the same rows again as JSON.

import { decode } from "./cbor.js";

const FORMAT = 1;
const SIGNATURE_BYTES = 32;
const MAX_ROWS = 4096;
const REMEMBERED = 4096; // messages: far more than the aggregator may be behind

export const blocksTopic = (device) => `wellhead/blocks/${device}`;

/** {topic, rows}, or null. A browser has no key, so it trusts the broker, as it does for JSON. */
export function unpack(payload, device) {
  let message;
  try {
    message = Object.fromEntries(decode(payload.subarray(2, -SIGNATURE_BYTES)));
  } catch {
    return null;
  }
  const { type, topic, start, period, field, scale, offset, width, samples } = message;
  const length = samples instanceof Uint8Array ? samples.length / width : 0;
  const isBlock =
    payload[0] === FORMAT &&
    type === "block" &&
    [topic, field].every((text) => typeof text === "string") &&
    !["ts", "device"].includes(field) &&
    [start, period, scale, offset].every(Number.isFinite) &&
    [2, 4].includes(width) &&
    Number.isInteger(length);
  if (!isBlock || period < 1 || length < 1 || length > MAX_ROWS) return null;
  const view = new DataView(samples.buffer, samples.byteOffset, samples.length);
  const sample = (i) => (width === 2 ? view.getUint16(2 * i, true) : view.getUint32(4 * i, true));
  const rows = Array.from({ length }, (_, i) => ({
    ts: (start + i * period) / 1000,
    device,
    [field]: sample(i) * scale + offset,
  }));
  return { topic, rows };
}

/** Of a block and its array, lets through whichever comes first. Either may be lost. */
export class Twins {
  #isBlock = new Map();

  isSecond(topic, rows, isBlock) {
    const [first] = rows;
    if (!Number.isFinite(first?.ts)) return false;
    const key = JSON.stringify([topic, first.ts, rows.length, Object.keys(first)]);
    if (this.#isBlock.get(key) === !isBlock) return this.#isBlock.delete(key);
    this.#isBlock.set(key, isBlock);
    if (this.#isBlock.size > REMEMBERED) this.#isBlock.delete(this.#isBlock.keys().next().value);
    return false;
  }
}
