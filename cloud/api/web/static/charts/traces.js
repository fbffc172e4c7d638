// Sorts a rule's rows into lines: one for each numeric field and key.

import * as format from "../format.js";
import { Envelope } from "./envelope.js";

export const MAX_FIELDS = 8;
export const MAX_KEYS = 8;

export const keyOf = (row, key) => key.map((name) => format.value(row[name])).join(" · ");
export const isField = (name) => !["ts", "_rule", "_stale", "_stale_reason"].includes(name);

export class Traces {
  /** `key` names the fields that tell lines apart; the `constant` ones are not drawn either. */
  constructor(spanMs, key, constant = []) {
    this.spanMs = spanMs;
    this.fields = new Map(); // field -> key's label -> Envelope
    this.labels = [];
    this.isPartial = false;
    this.key = key.filter((name) => !constant.includes(name));
    this.skipped = new Set([...key, ...constant]);
  }

  add(rows) {
    for (const row of rows) {
      const label = this.key.length ? keyOf(row, this.key) : "";
      for (const field in row) {
        const type = typeof row[field];
        if (
          (type === "number" || type === "boolean") &&
          isField(field) &&
          !this.skipped.has(field)
        ) {
          this.line(field, label)?.add(row.ts, Number(row[field]));
        }
      }
    }
  }

  line(field, label) {
    const found = this.fields.get(field)?.get(label);
    if (found) return found;
    const isNewKey = !this.labels.includes(label);
    const isNewField = !this.fields.has(field);
    if (
      (isNewKey && this.labels.length === MAX_KEYS) ||
      (isNewField && this.fields.size === MAX_FIELDS)
    ) {
      this.isPartial = true;
      return null;
    }
    if (isNewKey) this.labels = [...this.labels, label].sort(format.byName);
    if (isNewField) this.fields.set(field, new Map());
    return this.fields.get(field).set(label, new Envelope(this.spanMs)).get(label);
  }
}
