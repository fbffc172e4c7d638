// Writes a policy: checked as it is typed, tried on stored data, compared with what runs, pushed.

import { go, link } from "../address.js";
import { path } from "../api.js";
import * as format from "../format.js";
import { CodeInput } from "../policy/code.js";
import { Difference, Places } from "../policy/review.js";
import { Trial } from "../policy/trial.js";
import { usePoll } from "../poll.js";
import { useSaved } from "../saved.js";
import { everyDevice } from "../shards.js";
import { html, useApp, useEffect, useStale, useState } from "../view.js";
import { Action, Card, Empty, Loaded, Page, Problem } from "../widgets.js";

const PAUSE_MS = 250; // in typing, before the text is checked

export function Editor({ name }) {
  const { can } = useApp();
  const policies = usePoll("policies", 2000);
  const exists = policies.data?.some(({ policy }) => policy === name);
  const running = usePoll(exists && path`policies/${name}`, 2000);
  const back = exists ? [link("policies", name), "Policy"] : [link("policies"), "Policies"];
  const workshop = (found) => html`
    <${Workshop} name=${name} running=${found} />
  `;
  return html`
    <${Page} title=${name} back=${back}>
      ${
        can("author")
          ? html`
              <${Loaded} poll=${exists ? running : policies}>
                ${(data) => workshop(exists ? data : null)}
              <//>
            `
          : html`
              <${Empty} title="Editing needs the role author" />
            `
      }
    <//>
  `;
}

function Workshop({ name, running }) {
  const { api, outline } = useApp();
  const route = path`policies/${name}`;
  // Unpushed work survives a reload. `base` is the version that it started from.
  const [saved, setSaved] = useSaved(`draft.${name}`);
  const [files, setFiles] = useState({});
  const [canary, setCanary] = useState(0);
  const text = saved?.text ?? running?.text.replaceAll("\r\n", "\n") ?? "";
  const number = running?.number ?? 0;
  const base = saved?.base ?? number;
  const { check, isCurrent, error } = useCheck(route, text, files, number);
  const isReady = isCurrent && check?.ok;
  const missing = [...new Set([...(check?.missing_files ?? []), ...Object.keys(files)])];

  const push = async () => {
    await api.put(route, {
      text,
      files,
      keep_files: true,
      ...(base && { base }),
      ...(canary > 0 && { canary }),
    });
    setSaved(null);
    go("policies", name);
  };
  const resets =
    check?.resets?.length > 0 &&
    `This resets the state of ${format.count(check.resets.length, "stage")}: ${check.resets.join("; ")}`;
  const reach = outline.shards && `This reaches ${everyDevice(outline)}.`;
  return html`
    <div class="workshop">
      <div class="stack">
        ${
          base !== number &&
          running &&
          html`
            <div class="note warn stack">
              <p>
                ${running.pushed_by} pushed version ${number} after you began. Pushing yours
                replaces it: see the difference.
              </p>
              <p>
                <button onClick=${() => setSaved({ text, base: number })}>I have seen it</button>
              </p>
            </div>
          `
        }
        <${CodeInput}
          text=${text}
          errors=${check?.errors ?? []}
          isChecked=${isCurrent}
          onInput=${(next) => setSaved({ text: next, base })}
        />
        ${
          !useStale() &&
          html`
            <${Problem} error=${error} />
          `
        }
        ${check?.warnings?.map(
          (warning) => html`
            <p class="note warn">${warning}</p>
          `,
        )}
        ${missing.map(
          (file) => html`
            <${TableFile}
              key=${file}
              name=${file}
              onRead=${(content) => setFiles((old) => ({ ...old, [file]: content }))}
            />
          `,
        )}
        <div class="row spread">
          <span class="muted" role="status">
            ${!text.trim() ? "" : !isCurrent ? "Checking…" : isReady ? "No errors" : "Not ready to push"}
          </span>
          <div class="row">
            ${
              saved &&
              html`
                <${Action}
                  role="author"
                  run=${() => setSaved(null)}
                  confirm="Throw your changes away?"
                >
                  Discard
                <//>
              `
            }
            ${
              running &&
              check?.devices?.length > 1 &&
              html`
                <select
                  aria-label="Push to"
                  value=${canary}
                  onChange=${(event) => setCanary(Number(event.target.value))}
                >
                  <option value="0">All at once</option>
                  ${[1, 2, 5, 10, 50]
                    .filter((n) => n < check.devices.length)
                    .map(
                      (n) => html`
                        <option value=${n}>${n === 1 ? "1 canary" : `${n} canaries`} first</option>
                      `,
                    )}
                </select>
              `
            }
            <${Action}
              role="author"
              kind="primary"
              disabled=${!isReady || (!!running && base !== number)}
              run=${push}
              confirm=${[reach, resets].filter(Boolean).join(" ")}
            >
              Push
            <//>
          </div>
        </div>
        <${Streams} />
        ${
          check?.lastOk &&
          html`
            <${Trial} route=${route} draft=${{ text, files }} check=${check.lastOk} />
          `
        }
      </div>
      ${
        check?.lastOk &&
        html`
          <div class="stack ${isReady ? "" : "stale"}">
            ${
              !check.ok &&
              html`
                <p>This is about the last text that had no errors.</p>
              `
            }
            ${
              running &&
              html`
                <${Difference} check=${check.lastOk} />
              `
            }
            <${Places} check=${check.lastOk} />
          </div>
        `
      }
    </div>
  `;
}

/** `check.lastOk` is the last that passed, so that the page does not jump at each slip. */
function useCheck(route, text, files, number) {
  const { api } = useApp();
  const [state, setState] = useState({});
  const isLost = useStale();
  useEffect(() => {
    if (!text.trim()) return setState({});
    let wanted = true;
    const timer = setTimeout(async () => {
      try {
        const check = await api.post(`${route}/check`, { text, files });
        if (wanted)
          setState((old) => ({
            text,
            files,
            number,
            check: { ...check, lastOk: check.ok ? check : old.check?.lastOk },
          }));
      } catch (error) {
        if (wanted) setState((old) => ({ check: old.check, error }));
      }
    }, PAUSE_MS);
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [route, text, files, number, isLost]);
  return {
    ...state,
    isCurrent: state.text === text && state.files === files && state.number === number,
  };
}

function TableFile({ name, onRead }) {
  const read = ({ target }) => {
    if (!target.files.length) return;
    const reader = new FileReader();
    reader.onload = () => onRead(reader.result.split(",")[1] ?? "");
    reader.readAsDataURL(target.files[0]);
  };
  return html`
    <label>
      The table's file, ${name}
      <input type="file" onChange=${read} />
    </label>
  `;
}

/** The names that a rule can start from. */
function Streams() {
  const devices = usePoll("devices", 10_000).data ?? [];
  const all = devices.flatMap(({ streams }) => Object.entries(streams ?? {}));
  const texts = [
    ...new Set(all.map(([name, { fields }]) => (fields ? `${name} {${fields.join(", ")}}` : name))),
  ];
  return (
    texts.length > 0 &&
    html`
      <${Card} title="Streams on your devices">
        <p class="tags">
          ${texts.slice(0, 40).map(
            (text) => html`
              <span>${text}</span>
            `,
          )}
        </p>
      <//>
    `
  );
}
