// A sheet of QR codes to print, one for each machine.

import { appAddress, link } from "../address.js";
import { usePoll } from "../poll.js";
import { LoopbackWarning, QrCode } from "../qr.js";
import { useSaved } from "../saved.js";
import { html } from "../view.js";
import { Field, Loaded, Page, Some } from "../widgets.js";
import { NoDevices } from "./devices.js";

export function Codes({ name }) {
  const devices = usePoll("devices", 10_000);
  const [chosen, setChosen] = useSaved("address");
  const address = chosen ?? appAddress();
  const choose = ({ target }) =>
    target.reportValidity() && setChosen(target.value.trim().split("#")[0] || null);
  const back = name ? [link("devices", name), "Device"] : [link("devices"), "Devices"];
  return html`
    <${Page}
      title="QR codes"
      back=${back}
      aside=${html`
        <button class="primary" onClick=${() => print()}>Print</button>
      `}
    >
      <div class="unprinted stack">
        <p class="muted">
          Stick each code on its machine. It holds no secret: whoever scans it must be signed in.
        </p>
        <${Field}
          label="The address at which phones reach this app"
          type="url"
          pattern="https?://.+"
          defaultValue=${address}
          onChange=${choose}
        />
        <${LoopbackWarning} address=${address} />
      </div>
      <${Loaded} poll=${devices}>
        ${(all) =>
          !all.length
            ? html`
                <${NoDevices} />
              `
            : html`
                <div class="labels">
                  <${Some} items=${all.filter(({ device }) => !name || device === name)} step=${60}>
                    ${({ device }) => html`
                      <a key=${device} class="label" href=${link("machine", device)}>
                        <${QrCode}
                          text=${address + link("machine", device)}
                          label=${`QR code of ${device}`}
                        />
                        <b>${device}</b>
                        <span>Scan to check in</span>
                      </a>
                    `}
                  <//>
                </div>
              `}
      <//>
    <//>
  `;
}
