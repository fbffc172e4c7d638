// Every stored rule of one policy, live.

import { go, link } from "../address.js";
import { SPANS, StoredRule } from "../charts/stored.js";
import { usePoll } from "../poll.js";
import { useSaved } from "../saved.js";
import { html, useApp, useState } from "../view.js";
import { Choice, Empty, Page } from "../widgets.js";

export function Charts({ name }) {
  const { outline } = useApp();
  const devices = usePoll("devices", 10_000).data ?? [];
  const [savedMs, setSpan] = useSaved("span");
  const [device, setDevice] = useState("");
  const spanMs = savedMs ?? SPANS[0][0];
  const storing = outline.policies.filter(({ rules }) => rules.some((rule) => rule.stored));
  const shown = storing.find(({ policy }) => !name || policy === name);
  if (!shown) {
    return html`
      <${Page} title="Charts">
        <${Empty} title="Nothing to draw">
          <p>
            A rule that ends in${" "}
            <code>|> store</code>${" "}
            gets a chart here.
          </p>
          <a href=${link("policies")}>Go to the policies</a>
        <//>
      <//>
    `;
  }
  return html`
    <${Page} title="Charts">
      <div class="row">
        <select
          aria-label="Policy"
          value=${shown.policy}
          onChange=${(event) => go("charts", event.target.value)}
        >
          ${storing.map(
            ({ policy }) => html`
              <option value=${policy}>${policy}</option>
            `,
          )}
        </select>
        <select
          aria-label="Device"
          value=${device}
          onChange=${(event) => setDevice(event.target.value)}
        >
          <option value="">All devices</option>
          ${devices.map(
            (each) => html`
              <option value=${each.device}>${each.device}</option>
            `,
          )}
        </select>
        <${Choice} label="Span of time" options=${SPANS} value=${spanMs} onChange=${setSpan} />
      </div>
      ${shown.rules
        .filter((rule) => rule.stored)
        .map(
          (rule) => html`
            <${StoredRule}
              key=${`${shown.policy}.${rule.rule} ${device}`}
              policy=${shown.policy}
              rule=${rule}
              spanMs=${spanMs}
              device=${(rule.key.includes("device") && device) || null}
            />
          `,
        )}
    <//>
  `;
}
