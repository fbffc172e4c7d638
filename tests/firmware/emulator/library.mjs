// rp2040js, from the folder that tools/build-firmware made, which is this program's first argument.
import { createRequire } from "node:module";
import path from "node:path";

export const FOLDER = path.resolve(process.argv[2]);
export const { BasePeripheral, GPIOPinState, I2CMode, RP2040, RPUSBController, USBCDC } = createRequire(
  path.join(FOLDER, "index.js"),
)("rp2040js");

/** A peripheral that can tell a written 1 from one that an atomic alias merely kept. */
export class Peripheral extends BasePeripheral {
  writeUint32Atomic(offset, value, alias) {
    this.ones = alias === 3 ? 0 : value;
    super.writeUint32Atomic(offset, value, alias);
  }
}
