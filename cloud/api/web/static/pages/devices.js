// The fleet, with what needs attention first.

import { link } from "../address.js";
import * as format from "../format.js";
import { Placement } from "../policy/placement.js";
import { usePoll } from "../poll.js";
import { html, useApp, useStale, useState } from "../view.js";
import { Badge, Empty, Facts, Loaded, Page, Said, Some } from "../widgets.js";

// A device's counters of results and messages that it let go.
const DROPS = /^(dropped_results|publish_(offline|overflow|stale|forbidden))$/;
const IN_BADGE = ["offline", "never seen", "revoked key"];

export function Devices() {
  const { status } = useApp();
  const devices = usePoll("devices");
  const [sought, setSought] = useState("");
  const isSought = ({ device, tags }) =>
    [device, ...tagTexts(tags)].join(" ").toLowerCase().includes(sought.toLowerCase());
  return html`
    <${Page}
      title="Devices"
      aside=${
        devices.data?.length > 0 &&
        html`
          <a class="button" href=${link("codes")}>QR codes</a>
        `
      }
    >
      ${status.data?.warnings.map(
        (text) => html`
          <p class="note warn"><${Said} text=${text} /></p>
        `,
      )}
      <${Loaded} poll=${devices}>
        ${(all) => {
          if (!all.length)
            return html`
              <${NoDevices} />
            `;
          const found = all
            .filter(isSought)
            .sort(
              (a, b) => urgency(b) - urgency(a) || format.byName(a.device, b.device),
            );
          const faulty = all.filter((each) => each.health.state === "fault").length;
          return html`
            <div class="row spread">
              <p class="muted">
                ${all.filter((each) => each.online).length} of ${all.length} online${faulty > 0 && `, ${faulty} with a fault`}
              </p>
              <input
                type="search"
                aria-label="Find a device"
                placeholder="Find a name or tag"
                value=${sought}
                onInput=${(event) => setSought(event.target.value)}
              />
            </div>
            ${
              !found.length &&
              html`
                <${Empty} title="No device has that name or tag" />
              `
            }
            <div class="cards">
              <${Some} items=${found} step=${60}>
                ${(each) => html`
                  <${Summary} key=${each.device} found=${each} />
                `}
              <//>
            </div>
          `;
        }}
      <//>
    <//>
  `;
}

export function NoDevices() {
  return html`
    <${Empty} title="No devices yet">
      <p>Enroll one, add its sensors to the file, and start it:</p>
      <pre>${"wellhead enroll press-1 --out press-1.toml\nwellhead agent press-1.toml"}</pre>
      <p class="muted">
        Or look around a simulated shop floor with${" "}
        <code>wellhead demo</code>
        .
      </p>
    <//>
  `;
}

const urgency = (found) => ["ok", "warning", "fault"].indexOf(found.health.state);
const tagTexts = (tags) =>
  Object.entries(tags).map(([name, value]) => `${name}=${format.value(value)}`);

function Summary({ found }) {
  return html`
    <a class="card" href=${link("devices", found.device)}>
      <header>
        <h2>${found.device}</h2>
        <${Presence} found=${found} />
      </header>
      <${Tags} tags=${found.tags} />
      <ul class="list tight">
        ${Object.entries(found.policies).map(
          ([policy, placement]) => html`
            <li><${Placement} name=${policy} placement=${placement} /></li>
          `,
        )}
      </ul>
      <${Health} found=${found} />
    </a>
  `;
}

export function Presence({ found }) {
  const key = (found.revoked && "revoked") || (found.in_review && "key in review");
  const fault = found.health.state === "fault" && "fault";
  const state = key || fault || (found.online && found.stale ? "catching up" : found.status);
  return html`
    <${Badge} state=${state} />
  `;
}

/** The reasons for a device's health, but for those that its badge gives. */
export function Troubles({ found, except = [] }) {
  const isLost = useStale();
  return found.health.reasons
    .filter(({ kind }) => ![...IN_BADGE, ...except].includes(kind))
    .map(
      ({ level, text }) => html`
        <p class="note ${isLost ? "" : level === "fault" ? "bad" : "warn"}">
          <${Said} asIs=${/^\S+ (refused|failed|is stopped):/.test(text)} text=${text} />
        </p>
      `,
    );
}

export function Tags({ tags }) {
  return html`
    <p class="tags">
      ${tagTexts(tags).map(
        (text) => html`
          <span>${text}</span>
        `,
      )}
    </p>
  `;
}

export function Health({ found }) {
  const { now } = useApp();
  const counts = Object.entries(found.counters ?? {}).filter(([name]) => DROPS.test(name));
  const drops = found.counters && counts.reduce((sum, [, n]) => sum + n, 0);
  // The list of policies beside it tells of their plans.
  const troubles = html`
    <${Troubles} found=${found} except=${["refused plan", "failed plan"]} />
  `;
  if (!found.counters && !found.gaps) return troubles;
  return html`
    ${troubles}
    ${
      !found.online &&
      found.last_seen &&
      html`
        <p class="muted small">Last heard ${format.ago(found.last_seen, now())}.</p>
      `
    }
    <div class=${found.online ? "" : "stale"}>
      <${Facts}
        facts=${[
          ["Free memory", found.free == null ? "–" : format.bytes(found.free)],
          ["Backlog", format.value(found.online ? found.backlog : null), found.backlog > 0],
          ["Drops", format.value(drops), drops > 0],
          ["Gaps", format.value(found.gaps), found.gaps > 0],
        ]}
      />
    </div>
  `;
}
