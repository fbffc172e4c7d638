// What the app says when its aggregator owns only some of the fleet's shards.

import { html, useApp } from "./view.js";

export function PartOfFleet() {
  const { shards } = useApp().outline;
  if (!shards) return null;
  return html`
    <p class="note warn part" role="note">
      <b>Part of the fleet (shards ${shards}).</b>${" "}
      Only their devices and alarms are shown. A push or a param here reaches only them.
    </p>
  `;
}

/** "every device", or as many of them as a change made here reaches. */
export function everyDevice({ shards }) {
  return shards ? `only the devices of shards ${shards}` : "every device";
}
