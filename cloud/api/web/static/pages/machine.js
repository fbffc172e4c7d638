// Where a machine's QR code leads: it checks the operator in, and shows the detail.

import { link } from "../address.js";
import { path } from "../api.js";
import { StoredRule } from "../charts/stored.js";
import { CheckIn } from "../live/checkin.js";
import { Detail } from "../live/detail.js";
import { usePoll } from "../poll.js";
import { html, Stale, useApp, useStale } from "../view.js";
import { Card, Empty, Page } from "../widgets.js";
import { Alarm } from "./alarms.js";
import { WithDevice } from "./device.js";
import { Presence, Troubles } from "./devices.js";

const SPAN_MS = 120_000;

export function Machine({ name }) {
  const devices = usePoll("devices");
  const topics = usePoll(path`devices/${name}/topics`, 2000).data ?? [];
  const found = devices.data?.find((each) => each.device === name);
  const isStale = useStale() || !!devices.stale;
  const presence =
    found &&
    html`
      <${Stale.Provider} value=${isStale}><${Presence} found=${found} /><//>
    `;
  return html`
    <${Page} title=${name} back=${[link("devices", name), "Device"]} aside=${presence}>
      <${WithDevice} poll=${devices} name=${name}>
        ${(each) => html`
          <${Troubles} found=${each} except=${["alarm"]} />
          <${Visit} found=${each} topics=${topics} />
        `}
      <//>
    <//>
  `;
}

function Visit({ found: { device, policies }, topics }) {
  const { outline, alarms } = useApp();
  const rules = outline.policies
    .filter((each) => Object.hasOwn(policies, each.policy) || !each.runs_on_devices)
    .flatMap(({ policy, rules }) => rules.map((rule) => ({ policy, rule })));
  const streams = [...new Set(rules.flatMap(({ rule }) => rule.check_in))];
  const live = topics.flatMap(({ policy, rule, filter }) =>
    rules
      .filter((each) => each.policy === policy && each.rule.rule === rule)
      .map((each) => ({ ...each, filter })),
  );
  const stored = rules.filter(({ rule }) => rule.stored && rule.key.includes("device"));
  const raised = alarms.data?.filter((alarm) => alarm.device === device) ?? [];
  if (!streams.length && !live.length && !stored.length) {
    return html`
      <${Empty} title="Nothing to show for this machine">
        <p>No policy stores or publishes its readings.</p>
        <a href=${link("policies")}>Go to the policies</a>
      <//>
    `;
  }
  return html`
    <div class="cards">
      ${
        streams.length > 0 &&
        html`
          <${CheckIn} device=${device} streams=${streams} />
        `
      }
      ${
        live.length > 0 &&
        html`
          <${Detail} device=${device} topics=${live} />
        `
      }
      ${
        raised.length > 0 &&
        html`
          <${Card} wide title="Alarms">
            <${Stale.Provider} value=${!!alarms.stale}>
              <ul class="list">
                ${raised.slice(0, 20).map(
                  (alarm) => html`
                    <${Alarm} key=${alarm.id} alarm=${alarm} here />
                  `,
                )}
              </ul>
            <//>
          <//>
        `
      }
      ${stored
        .filter(
          ({ policy, rule }) =>
            !raised.some((alarm) => alarm.policy === policy && alarm.rule === rule.rule),
        )
        .map(
          ({ policy, rule }) => html`
            <${StoredRule}
              key=${`${policy}.${rule.rule}`}
              policy=${policy}
              rule=${rule}
              device=${device}
              spanMs=${SPAN_MS}
              onlyWithRows=${!Object.hasOwn(policies, policy)}
            />
          `,
        )}
    </div>
  `;
}
