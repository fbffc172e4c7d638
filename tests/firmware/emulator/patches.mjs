// Small corrections to those of rp2040js's peripherals that are kept.
import { BasePeripheral } from "./library.mjs";

function after(object, method, action) {
  const first = object[method].bind(object);
  object[method] = (offset, value) => {
    first(offset, value);
    action(offset, value >>> 0);
  };
}

function patchDma({ dma }) {
  const [CHAN_ABORT, BUSY] = [0x444, 1 << 24];
  const read = dma.readUint32.bind(dma);
  dma.readUint32 = (offset) => (offset === CHAN_ABORT ? 0 : read(offset));
  const write = dma.writeUint32.bind(dma);
  dma.writeUint32 = (offset, value) => write(offset, value >>> 0); // counts and addresses have no sign
  for (const channel of dma.channels) {
    after(channel, "start", () => channel.transCount || (channel.ctrl &= ~BUSY));
    after(channel, "abort", () => (channel.transCount = 0));
  }
  dma.getTimer = (request) => {
    const ratio = dma[`timer${request - 59}`];
    return ratio >>> 16 ? (1e6 * (ratio & 0xffff)) / (ratio >>> 16) / dma.rp2040.clkSys : 0;
  };
}

/** An alarm came up to a microsecond early. */
function patchTimer(chip) {
  const timer = chip.findPeripheral(0x40054000);
  after(timer, "writeUint32", (offset, micros) => {
    const { nanos } = chip.clock;
    const ahead = (micros - Math.floor(nanos / 1000)) >>> 0;
    timer.alarms[(offset - 0x10) / 4]?.clockAlarm.schedule(Math.max(0, ahead * 1000 - (nanos % 1000)));
  });
}

/** RESETS did not reset anything. */
function patchResets(chip) {
  const blocks = { 0: chip.adc, 22: chip.uart[0], 23: chip.uart[1] };
  after(chip.findPeripheral(0x4000c000), "writeUint32", (offset, value) => {
    for (const [bit, block] of Object.entries(blocks)) if (offset === 0 && value & (1 << bit)) block.reset();
  });
}

/** The ring oscillator's random bit was always 1, so every boot drew the same numbers. */
function addRandomBit(chip, random) {
  const oscillator = (chip.peripherals[0x40060] = new BasePeripheral(chip, "ROSC"));
  oscillator.readUint32 = (offset) => (offset === 0x1c ? +(random() < 0.5) : 0xffffffff);
}

/** A soft reset stops the second core, and waits for it to answer with a zero. */
function addSecondCore({ sio }) {
  const answers = { 0x50: 3, 0x58: 0 };
  const read = sio.readUint32.bind(sio);
  sio.readUint32 = (offset) => answers[offset] ?? read(offset);
}

export function patch(chip, random) {
  patchDma(chip);
  patchTimer(chip);
  patchResets(chip);
  addRandomBit(chip, random);
  addSecondCore(chip);
}
