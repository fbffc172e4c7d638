// The aggregator's answer to why a rule is silent on a device.

import { path, query } from "../api.js";
import { usePoll } from "../poll.js";
import { html } from "../view.js";
import { Loaded, Said } from "../widgets.js";

export function Why({ policy, rule, device }) {
  const answer = usePoll(
    path`policies/${policy}/rules/${rule}/why` + query({ device }),
    3000,
    20_000,
  );
  return html`
    <${Loaded} poll=${answer}>
      ${({ sentence }) => html`
        <p class="note"><${Said} asIs text=${sentence} /></p>
      `}
    <//>
  `;
}
