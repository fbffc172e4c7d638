// What a draft would do: where its stages run, and how it differs from what runs now.

import * as format from "../format.js";
import { html } from "../view.js";
import { Card, Said } from "../widgets.js";

const CONTEXT_LINES = 1;

export function Places({ check: { explain, devices } }) {
  const rules = [...new Set(explain.stages.map((stage) => stage.rule))];
  const onDevices = explain.stages.some((stage) => stage.place === "device");
  const { board, pi } = explain.device_memory_bytes;
  return html`
    <${Card} title="What runs where">
      ${
        onDevices &&
        (devices.length
          ? html`
              <p>
                On ${format.count(devices.length, "device")}:${" "}
                ${devices.slice(0, 12).join(", ")}${devices.length > 12 && ", …"}
              </p>
            `
          : html`
              <p class="note warn">No device has the tags and streams that this asks for.</p>
            `)
      }
      <ul class="list">
        ${rules.map(
          (rule) => html`
            <li>
              <div class="grow">
                <b>${rule}</b>
                ${explain.stages
                  .filter((stage) => stage.rule === rule)
                  .map(
                    (stage, i, stages) => html`
                      <div class="row spread unbroken">
                        <code class="stage">${stage.stage}</code>
                        <span class="place ${stage.place}">${stage.place}</span>
                      </div>
                      ${
                        stage.place !== "device" &&
                        !/^store\b/.test(stage.stage) &&
                        stages[i - 1]?.place !== stage.place &&
                        html`
                          <p class="muted small"><${Said} text=${stage.why} /></p>
                        `
                      }
                    `,
                  )}
                ${explain.sent
                  .filter((sent) => sent.rule === rule)
                  .map(
                    ({ fields }) => html`
                      <p class="muted small">Sends ${fields?.join(", ") ?? "every field"}.</p>
                    `,
                  )}
              </div>
            </li>
          `,
        )}
      </ul>
      ${
        onDevices &&
        html`
          <p class="muted small">
            At most ${format.bytes(board)} of memory on a board, ${format.bytes(pi)} on a Pi.
          </p>
        `
      }
    <//>
  `;
}

export function Difference({ check: { changed_tables: tables, diff, resets } }) {
  const isShown = (i) =>
    diff.slice(Math.max(0, i - CONTEXT_LINES), i + CONTEXT_LINES + 1).some(({ op }) => op !== " ");
  const line = ({ op, text }, i) => {
    if (!isShown(i))
      return (
        (i === 0 || isShown(i - 1)) &&
        html`
          <div class="muted" data-op=" ">⋯</div>
        `
      );
    if (op === " ")
      return html`
        <div data-op=" ">${text}</div>
      `;
    return op === "+"
      ? html`
          <ins data-op="+">${text}</ins>
        `
      : html`
          <del data-op="−">${text}</del>
        `;
  };
  const isSame = diff.every(({ op }) => op === " ");
  return html`
    <${Card} title="Difference from what runs">
      ${
        isSame
          ? html`
              <p class="muted">The text is the same.</p>
            `
          : html`
              <div class="code diff">${diff.map(line)}</div>
            `
      }
      ${
        tables.length > 0 &&
        html`
          <p>Tables with other rows: ${tables.join(", ")}</p>
        `
      }
      ${
        resets.length > 0
          ? html`
              <div class="note warn">
                Pushing resets the state of:
                <ul>
                  ${resets.map(
                    (stage) => html`
                      <li><code>${stage}</code></li>
                    `,
                  )}
                </ul>
              </div>
            `
          : !isSame &&
            html`
              <p class="muted">Every stage keeps its state.</p>
            `
      }
    <//>
  `;
}
