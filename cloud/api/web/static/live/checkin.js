// Tells the aggregator, once a second, that somebody is at a machine. Nothing needs to be said
// on leaving: the posts stop, the `while` stops holding, and the lease ends.

import { path } from "../api.js";
import { repeat, useVisible } from "../poll.js";
import { html, useApp, useEffect, useStale, useState } from "../view.js";
import { Badge, Problem } from "../widgets.js";

const EVERY_MS = 1000;
const TIMEOUT_MS = 3000;

export function CheckIn({ device, streams }) {
  const { api, me, can } = useApp();
  const [isWanted, setWanted] = useState(true);
  const [answer, setAnswer] = useState({});
  const isLost = useStale();
  const isOn = useVisible() && isWanted && can("operate");

  useEffect(() => {
    setAnswer({});
    if (!isOn) return undefined;
    return repeat(EVERY_MS, async (isCurrent) => {
      const posts = streams.map((stream) =>
        api.post(path`streams/${stream}`, { device, user: me.name }, TIMEOUT_MS),
      );
      const found = await Promise.all(posts).then(
        () => ({ isIn: true }),
        (error) => ({ error }),
      );
      if (isCurrent()) setAnswer(found);
    });
  }, [isOn, device, streams.join()]);

  if (!can("operate")) {
    return html`
      <p class="note wide">
        You can watch, but checking in needs the role${" "}
        <code>operate</code>
        .
      </p>
    `;
  }
  return html`
    <section class="card wide" aria-label="Check-in">
      <div class="row spread unbroken">
        <div>
          ${
            answer.isIn
              ? html`
                  <${Badge} state="checked in" />
                `
              : html`
                  <span class="badge plain">not checked in</span>
                `
          }
          <p class="muted small">
            ${answer.isIn ? `As ${me.name}, until you leave this page or lock the screen.` : "Detail streams only while somebody is checked in."}
          </p>
        </div>
        <button class=${isWanted ? "" : "primary"} onClick=${() => setWanted(!isWanted)}>
          ${isWanted ? "Check out" : "Check in"}
        </button>
      </div>
      ${
        !isLost &&
        html`
          <${Problem} error=${answer.error} />
        `
      }
    </section>
  `;
}
