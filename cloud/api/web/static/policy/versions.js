// A policy's versions, and the way back to one.

import * as format from "../format.js";
import { usePoll } from "../poll.js";
import { everyDevice } from "../shards.js";
import { html, useApp, useState } from "../view.js";
import { Action, Card, Loaded, Some } from "../widgets.js";
import { Code } from "./code.js";
import { short } from "./placement.js";

export function Versions({ route, refresh }) {
  const { api, now, outline } = useApp();
  const versions = usePoll(`${route}/versions`, 2000);
  const [done, setDone] = useState(null);
  const rollBack = async (to) => {
    const { resets } = await api.post(`${route}/rollback`, { to });
    setDone({ to, resets });
    versions.refresh();
    refresh();
  };
  return html`
    <${Card} title="Versions">
      ${
        done &&
        html`
          <p class="note" role="status">
            Rolled back to version ${done.to}.${" "}
            ${done.resets.length ? `This reset: ${done.resets.join("; ")}` : "All state was kept."}
          </p>
        `
      }
      <${Loaded} poll=${versions}>
        ${(all) => html`
          <ul class="list">
            <${Some} items=${all} step=${5}>
              ${({ number, version, by, at, note, current }) => html`
                <li key=${number}>
                  <div class="grow">
                    <b>Version ${number}</b>${" "}
                    <code>${short(version)}</code>
                    <p class="muted small">
                      ${[by, format.ago(at, now()), note].filter(Boolean).join(" · ")}
                    </p>
                  </div>
                  ${
                    current
                      ? html`
                          <span class="badge plain">current</span>
                        `
                      : html`
                          <${Action}
                            role="author"
                            run=${() => rollBack(number)}
                            confirm=${`Go back to version ${number} on ${everyDevice(outline)}? Stages that are the same in both keep their state.`}
                          >
                            Roll back
                          <//>
                          <${OldText} route=${`${route}/versions/${number}`} />
                        `
                  }
                </li>
              `}
            <//>
          </ul>
        `}
      <//>
    <//>
  `;
}

function OldText({ route }) {
  const [isOpen, setOpen] = useState(false);
  const version = usePoll(isOpen && route, 3_600_000);
  return html`
    <details class="whole" onToggle=${(event) => setOpen(event.target.open)}>
      <summary>Its text</summary>
      ${
        isOpen &&
        html`
          <${Loaded} poll=${version}>
            ${({ text }) => html`
              <${Code} text=${text} />
            `}
          <//>
        `
      }
    </details>
  `;
}
