// A stored rule, kept current: as lines, as positions, or as its latest rows.

import { path, query } from "../api.js";
import * as format from "../format.js";
import { Why } from "../policy/why.js";
import { repeat, usePoll, useVisible } from "../poll.js";
import { html, useApp, useEffect, useStale, useState } from "../view.js";
import { Card, Loaded, Problem } from "../widgets.js";
import { SLICES } from "./envelope.js";
import { Plots } from "./plot.js";
import { hasPosition, Positions } from "./positions.js";
import { Rows } from "./table.js";
import { Traces } from "./traces.js";

export const SPANS = [
  [60_000, "1 min"],
  [600_000, "10 min"],
  [3_600_000, "1 h"],
  [86_400_000, "1 d"],
];
const FULL_PAGE = 5000; // of `tail`
const RECENT_ROWS = 6;

export function StoredRule({ policy, rule, device, spanMs, onlyWithRows }) {
  const route = path`policies/${policy}/rules/${rule.rule}`;
  const latest = usePoll(`${route}/latest`);
  const rows = latest.data?.filter((row) => !device || row.device === device) ?? [];
  const draw = () => {
    if (!rows.length) {
      return html`
        <p class="muted">Nothing is stored yet.</p>
        ${
          device &&
          html`
            <${Why} policy=${policy} rule=${rule.rule} device=${device} />
          `
        }
      `;
    }
    if (rows.some(hasPosition))
      return html`
        <${Positions} rows=${rows} ruleKey=${rule.key} />
      `;
    const table = html`
      <${Rows} rows=${rows} without=${device ? ["device"] : []} />
    `;
    // An alarm's rows are changes of state: a line between them would show readings never made.
    if (rule.alarm) return table;
    return html`
      <${History} route=${route} policy=${policy} rule=${rule} device=${device} spanMs=${spanMs}>
        ${table}
      <//>
    `;
  };
  return (
    (rows.length > 0 || !onlyWithRows) &&
    html`
      <${Card}
        wide
        title=${rule.rule}
        aside=${html`
          <span class="muted small">${policy}</span>
        `}
      >
        <${Loaded} poll=${latest}>${draw}<//>
      <//>
    `
  );
}

function History({ route, policy, rule, device, spanMs, children }) {
  const { now } = useApp();
  const { traces, recent, endMs, error } = useFollowed(route, rule.key, device, spanMs);
  const isLost = useStale();
  const since = Math.floor((now() - spanMs) / 60_000) * 60_000;
  const gaps = usePoll(
    `gaps${query({ policy, rule: rule.rule, device, since })}`,
    10_000,
  ).data?.filter((gap) => gap.open || gap.to > endMs - spanMs);
  const some = (field) => [...new Set(gaps.map((gap) => gap[field]))].slice(0, 5).join(", ");
  return html`
    ${
      !isLost &&
      html`
        <${Problem} error=${error} />
      `
    }
    ${
      traces &&
      html`
        <div class=${error && !isLost ? "stale" : ""}>
          <${Plots} traces=${traces} end=${() => endMs} />
        </div>
      `
    }
    ${
      gaps?.length > 0 &&
      html`
        <p class="note warn">
          Results ${gaps.some((gap) => gap.open) ? "are being lost" : "were lost in this time"}:${" "}
          ${format.count(gaps.length, "gap")}, on ${some("device")} (${some("meaning")}).
        </p>
      `
    }
    ${children}
    ${
      recent?.length > 1 &&
      html`
        <details>
          <summary>Recent rows</summary>
          <${Rows} rows=${recent} without=${device ? ["device"] : []} />
        </details>
      `
    }
  `;
}

/** It polls, since a browser has only six connections to a host and a page may have more charts. */
function useFollowed(route, key, device, spanMs) {
  const { api, now } = useApp();
  const [state, setState] = useState({});
  const visible = useVisible();
  useEffect(() => {
    if (!visible) return undefined;
    let [traces, position, recent] = [null, null, []];
    const take = (rows) => {
      traces.add(rows);
      recent = [...rows.slice(-RECENT_ROWS).reverse(), ...recent].slice(0, RECENT_ROWS);
    };
    const start = async () => {
      // The position first: a row that comes twice changes no extreme, but a missed one would.
      const tail = await api.get(`${route}/tail`);
      const rows = await api.get(
        `${route}/rows${query({ device, since: now() - spanMs, until: now() + 1000, points: 2 * SLICES, format: "json" })}`,
      );
      [traces, position, recent] = [
        new Traces(spanMs, key, device ? ["device"] : []),
        tail.position,
        [],
      ];
      take(rows);
    };
    return repeat(1000, async (isWanted) => {
      try {
        if (position === null) await start();
        const page = await api.get(`${route}/tail${query({ device, after: position })}`);
        position = page.position;
        take(page.rows);
        if (isWanted()) setState({ traces, recent, endMs: now() });
        return page.rows.length >= FULL_PAGE;
      } catch (error) {
        position = null; // after an outage, thinned history is quicker than every row
        if (isWanted()) setState((old) => ({ ...old, error }));
        return false;
      }
    });
  }, [route, key.join(), device, spanMs, visible]);
  return state;
}
