// Runs a draft on stored rows, and plots what it would have given.

import { Plots } from "../charts/plot.js";
import { hasPosition, Positions } from "../charts/positions.js";
import { Rows } from "../charts/table.js";
import { Traces } from "../charts/traces.js";
import * as format from "../format.js";
import { html, useApp, useMemo, useState } from "../view.js";
import { Card, Counters, Form } from "../widgets.js";

const SPANS = [
  [600_000, "10 minutes"],
  [3_600_000, "hour"],
  [86_400_000, "day"],
  [604_800_000, "week"],
];
const TIMEOUT_MS = 120_000;

export function Trial({ route, draft, check }) {
  const { api, now, outline } = useApp();
  const [trial, setTrial] = useState(null);
  const stored = outline.policies.flatMap(({ policy, rules }) =>
    rules.filter((rule) => rule.stored).map(({ rule }) => `${policy}.${rule}`),
  );
  const run = async ({ span, ...fields }) => {
    const chosen = Object.entries(fields)
      .filter(([, from]) => from)
      .map(([name, from]) => [name.slice("from ".length), from]);
    const body = { ...draft, inputs: Object.fromEntries(chosen), since: Math.round(now() - span) };
    setTrial(null);
    setTrial({ text: draft.text, result: await api.post(`${route}/trial`, body, TIMEOUT_MS) });
  };
  const feeds = Object.entries(check.inputs).map(([name, from]) => `${name} from ${from}`);
  return html`
    <${Card} wide title="Trial on stored data">
      <${Form} submit="Run a trial" run=${run}>
        <details class="whole" open=${!feeds.length}>
          <summary>
            ${feeds.length ? `Feeds ${feeds.join(", ")}` : "Choose stored rows to feed it"}
          </summary>
          <div class="fields">
            ${check.sources.map(
              (name) => html`
                <label key=${name}>
                  ${name}
                  <select name=${`from ${name}`}>
                    <option value="">not fed</option>
                    ${[...new Set([...stored, ...Object.values(check.inputs)])].map(
                      (from) => html`
                        <option value=${from} defaultSelected=${check.inputs[name] === from}>
                          ${from}
                        </option>
                      `,
                    )}
                  </select>
                </label>
              `,
            )}
          </div>
        </details>
        <label>
          Over the last
          <select name="span">
            ${SPANS.map(
              ([ms, text]) => html`
                <option value=${ms}>${text}</option>
              `,
            )}
          </select>
        </label>
      <//>
      ${
        trial &&
        trial.text !== draft.text &&
        html`
          <p class="note warn">The text has changed since this trial.</p>
        `
      }
      ${
        trial &&
        html`
          <div class="stack ${trial.text === draft.text ? "" : "stale"}">
            <${Result} result=${trial.result} />
          </div>
        `
      }
    <//>
  `;
}

function Result({ result }) {
  const { events, since, until, truncated, rules, unfed, counters } = result;
  return html`
    <p role="status">
      ${format.count(events, "event")}${" "}
      read${events > 0 && `, from ${format.time(since)} to ${format.time(until)}`}. Nothing was
      changed or sent.
    </p>
    ${
      truncated &&
      html`
        <p class="note warn">There were more: the trial stopped at its limit.</p>
      `
    }
    ${
      unfed.length > 0 &&
      html`
        <p class="note">
          Not tried: ${unfed.join(", ")}. To try a rule,${" "}
          <code>store</code>${" "}
          what it reads.
        </p>
      `
    }
    ${Object.entries(rules)
      .filter(([rule]) => !unfed.includes(rule))
      .map(
        ([rule, found]) => html`
          <${RuleResult} key=${rule} rule=${rule} found=${found} since=${since} until=${until} />
        `,
      )}
    ${
      Object.values(counters ?? {}).some(Boolean) &&
      html`
        <${Counters} counters=${counters} />
      `
    }
  `;
}

function RuleResult({ rule, found: { count, rows, running, key }, since, until }) {
  const traces = useMemo(() => {
    const made = new Traces(Math.max((until - since) * 1.01, 10), key);
    made.add(rows);
    return made;
  }, [rows]);
  const isAlarm = rows.every((row) => typeof row.active === "boolean");
  const plot = rows.some(hasPosition)
    ? html`
        <${Positions} rows=${rows} ruleKey=${key} />
      `
    : !isAlarm &&
      traces.fields.size > 0 &&
      html`
        <${Plots} traces=${traces} end=${() => until} />
      `;
  return html`
    <h3>
      ${rule}${" "}
      <span class="muted">
        ${format.count(count, "result")}${running != null && `; the running policy stored ${format.number(running)}`}
      </span>
    </h3>
    ${plot}
    ${
      rows.length > 0 &&
      html`
        <details open=${!plot}>
          <summary>Rows</summary>
          <${Rows} rows=${rows} />
        </details>
      `
    }
  `;
}
