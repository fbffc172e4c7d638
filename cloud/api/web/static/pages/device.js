// One device: its health, policies, streams and losses, and what an admin can change.

import { go, link } from "../address.js";
import { path, query } from "../api.js";
import * as format from "../format.js";
import { Placement } from "../policy/placement.js";
import { usePoll } from "../poll.js";
import { html, useApp, useState } from "../view.js";
import { Action, Card, Counters, Empty, Form, Loaded, Page, Some } from "../widgets.js";
import { Health, Presence, Tags } from "./devices.js";

/** Draws `children(found)` for an enrolled device. */
export function WithDevice({ poll, name, children }) {
  return html`
    <${Loaded} poll=${poll}>
      ${(all) => {
        const found = all.find((each) => each.device === name);
        return found
          ? children(found)
          : html`
              <${Empty} title="No device has this name">
                <p>It may have been removed, or enrolled at another aggregator.</p>
              <//>
            `;
      }}
    <//>
  `;
}

export function Device({ name }) {
  const { can } = useApp();
  const devices = usePoll("devices");
  const aside = html`
    <a class="button" href=${link("codes", name)}>QR code</a>
    <a class="button primary" href=${link("machine", name)}>Live view</a>
  `;
  return html`
    <${Page} title=${name} back=${[link("devices"), "Devices"]} aside=${aside}>
      <${WithDevice} poll=${devices} name=${name}>
        ${(found) => html`
          <div class="cards">
            <${Card}
              title="Health"
              aside=${html`
                <${Presence} found=${found} />
              `}
            >
              <${Tags} tags=${found.tags} />
              <${Health} found=${found} />
              ${
                !found.counters &&
                html`
                  <p class="muted">It has not been heard from since the aggregator started.</p>
                `
              }
              ${
                found.engine &&
                html`
                  <p class="muted small">Engine: ${found.engine}</p>
                `
              }
            <//>
            <${Card} title="Policies">
              ${
                !Object.keys(found.policies).length &&
                html`
                  <p class="muted">No policy selects this device.</p>
                `
              }
              <ul class="list">
                ${Object.entries(found.policies).map(
                  ([policy, placement]) => html`
                    <li>
                      <${Placement}
                        name=${policy}
                        href=${link("policies", policy)}
                        placement=${placement}
                      />
                    </li>
                  `,
                )}
              </ul>
            <//>
            <${Card} title="Streams">
              <div class=${found.online ? "" : "stale"}>
                <${Streams} streams=${found.streams} />
              </div>
            <//>
            <${Card} title="Counters">
              <div class=${found.online ? "" : "stale"}>
                <${Counters} counters=${allCounters(found)} none="Nothing is counted." />
              </div>
            <//>
            <${Card} title="Gaps"><${Gaps} device=${name} /><//>
            ${
              can("admin") &&
              html`
                <${Admin} found=${found} refresh=${devices.refresh} />
              `
            }
          </div>
        `}
      <//>
    <//>
  `;
}

function allCounters({ counters, policies, streams }) {
  const owned = [...Object.entries(policies), ...Object.entries(streams ?? {})].flatMap(
    ([owner, each]) =>
      Object.entries(each.counters ?? {}).map(([name, n]) => [`${owner}: ${name}`, n]),
  );
  return { ...counters, ...Object.fromEntries(owned) };
}

function Streams({ streams }) {
  const entries = Object.entries(streams ?? {});
  if (!entries.length)
    return html`
      <p class="muted">
        ${streams ? "It has no streams: add sensors to its file." : "Not known until it connects."}
      </p>
    `;
  const field = (stream, name) =>
    Object.hasOwn(stream.units ?? {}, name) ? `${name} (${stream.units[name]})` : name;
  return html`
    <ul class="list">
      ${entries.map(
        ([name, stream]) => html`
          <li>
            <div class="grow">
              ${name}
              <p class="muted small">
                ${stream.fields?.map((each) => field(stream, each)).join(", ")}
              </p>
              ${
                stream.fault &&
                html`
                  <p class="note bad">${stream.fault}</p>
                `
              }
            </div>
            ${stream.rate && format.hertz(stream.rate)}
          </li>
        `,
      )}
    </ul>
  `;
}

function Gaps({ device }) {
  return html`
    <${Loaded} poll=${usePoll(`gaps${query({ device })}`, 5000)}>
      ${(gaps) => html`
        ${
          !gaps.length &&
          html`
            <p class="muted">No results have been lost.</p>
          `
        }
        <ul class="list">
          <${Some} items=${[...gaps].reverse()} step=${5}>
            ${(gap) => html`
              <li>
                <div class="grow">
                  ${format.time(gap.from)}, for ${format.duration(gap.to - gap.from)}
                  ${gap.open && " so far"}
                  <p class="muted small">
                    ${[gap.policy ?? Object.keys(gap.policies ?? {}).join(", "), gap.meaning, gap.detail, gap.results && format.count(gap.results, "result")].filter(Boolean).join(" · ")}
                  </p>
                </div>
              </li>
            `}
          <//>
        </ul>
      `}
    <//>
  `;
}

/** As it would be typed: text is quoted only where it would read as something else. */
const typed = (value) =>
  typeof value === "string" && format.literal(value) === value && !/^\s|\s$|\n/.test(value)
    ? value
    : JSON.stringify(value);

function readTags(text) {
  return Object.fromEntries(
    text
      .split("\n")
      .filter((line) => line.trim())
      .map((line) => {
        const [, name, value] = /^([^=]+)=(.*)$/.exec(line.trim()) ?? [];
        if (!name) throw new Error(`write each tag as name=value, which “${line}” is not`);
        return [name.trim(), format.literal(value.trim())];
      }),
  );
}

function Admin({ found, refresh }) {
  const { api } = useApp();
  const [newKey, setNewKey] = useState(null);
  const route = path`devices/${found.device}`;
  const tags = Object.entries(found.tags)
    .map(([name, value]) => `${name}=${typed(value)}`)
    .join("\n");
  const rotate = () => api.post(`${route}/key`).then(setNewKey).then(refresh);
  const settings = Object.entries(newKey ?? {}).filter(
    ([name, value]) => name !== "device" && typeof value === "string",
  );
  return html`
    <${Card} title="Tags and key">
      <${Form}
        submit="Save tags"
        run=${(fields) => api.put(`${route}/tags`, { tags: readTags(fields.tags) }).then(refresh)}
      >
        <label>
          Tags, one name=value a line
          <textarea
            key=${tags}
            name="tags"
            rows="3"
            autocapitalize="off"
            spellcheck=${false}
            defaultValue=${tags}
          />
        </label>
      <//>
      <div class="row">
        ${
          found.in_review &&
          html`
            <${Action}
              role="admin"
              run=${() => api.post("key-approvals", { devices: [found.device] }).then(refresh)}
              confirm="Its key is from a backup. Approve it only if it was not revoked since."
            >
              Approve key
            <//>
          `
        }
        <${Action}
          role="admin"
          run=${rotate}
          confirm="The old key stops at once. The device is cut off until its file has the new one."
        >
          Rotate key
        <//>
        <${Action}
          role="admin"
          kind="danger"
          disabled=${found.revoked}
          run=${() =>
            api
              .delete(`${route}/key`)
              .then(() => setNewKey(null))
              .then(refresh)}
          confirm="Nothing that this device sends is accepted until it is given a new key."
        >
          Revoke key
        <//>
        <${Action}
          role="admin"
          kind="danger"
          run=${() => api.delete(route).then(() => go("devices"))}
          confirm="Forget this device and its key? Its stored rows stay."
        >
          Forget
        <//>
      </div>
      ${
        newKey &&
        html`
          <p class="note warn">
            Put these lines in the device's file and restart it. They are shown only now.
          </p>
          <pre>
${settings.map(([name, value]) => `${name} = ${JSON.stringify(value)}`).join("\n")}</pre>
        `
      }
    <//>
  `;
}
