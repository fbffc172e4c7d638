// Signs other people's phones in by QR code, and revokes tokens.

import { appAddress, link } from "../address.js";
import { path } from "../api.js";
import * as format from "../format.js";
import { usePoll } from "../poll.js";
import { LoopbackWarning, QrCode } from "../qr.js";
import { load } from "../saved.js";
import { html, useApp, useState } from "../view.js";
import { Action, Card, Field, Form, Loaded, Page, Some } from "../widgets.js";

const ROLES = [
  ["view", "look only"],
  ["operate", "check in, acknowledge"],
  ["tune", "also set params"],
  ["author", "also push policies"],
  ["admin", "everything"],
];

export function People() {
  const { api, now } = useApp();
  const tokens = usePoll("tokens", 2000);
  const [code, setCode] = useState(null);
  const address = load("address") ?? appAddress();
  const url = code && `${address}#signin=${code.code}`;
  return html`
    <${Page} title="People" back=${[link("more"), "More"]}>
      <div class="cards">
        <${Card} title="Sign a phone in">
          <${Form}
            submit="Make a code"
            run=${(fields) => api.post("signin-codes", fields).then(setCode)}
          >
            <${Field} label="Name" name="name" required />
            <label>
              Role
              <select name="role">
                ${ROLES.map(
                  ([role, about]) => html`
                    <option value=${role} defaultSelected=${role === "operate"}>
                      ${role}: ${about}
                    </option>
                  `,
                )}
              </select>
            </label>
          <//>
          ${
            code &&
            (code.expires_at < now()
              ? html`
                  <p class="muted">That code has expired.</p>
                `
              : html`
                  <div class="label"><${QrCode} text=${url} label="Sign-in code" /></div>
                  <p>
                    It signs one browser in as${" "}
                    <b>${code.name}</b>
                    , if scanned before ${format.time(code.expires_at)}.
                  </p>
                  <details>
                    <summary>As a link</summary>
                    <pre>${url}</pre>
                  </details>
                  <${LoopbackWarning} address=${address} />
                `)
          }
        <//>
        <${Card} title="Tokens">
          <${Loaded} poll=${tokens}>
            ${(all) => html`
              ${
                !all.length &&
                html`
                  <p class="muted">There is only the data folder's own.</p>
                `
              }
              <ul class="list">
                <${Some} items=${all}>
                  ${({ id, name, role, created_by: by, expires_at: expiresAt }) => html`
                    <li key=${id}>
                      <div class="grow">
                        <b>${name}</b>${" "}
                        <code>${role}</code>
                        <p class="muted small">
                          From ${by}${expiresAt && `, until ${format.time(expiresAt)}`}
                        </p>
                      </div>
                      <${Action}
                        role="admin"
                        kind="danger"
                        run=${() => api.delete(path`tokens/${id}`).then(tokens.refresh)}
                        confirm=${`${name} is signed out at once.`}
                      >
                        Revoke
                      <//>
                    </li>
                  `}
                <//>
              </ul>
            `}
          <//>
        <//>
      </div>
    <//>
  `;
}
