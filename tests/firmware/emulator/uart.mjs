// A UART whose bytes take their time. rp2040js's own sends at once, and has no thresholds or receive timeout.
import { Peripheral } from "./library.mjs";

const [DR, RSR, FR, IBRD, FBRD, LCR, CR, IFLS, IMSC, RIS, MIS, ICR] = [0, 4, 24, 36, 40, 44, 48, 52, 56, 60, 64, 68];
const [RX, TX, TIMEOUT, OVERRUN] = [1 << 4, 1 << 5, 1 << 6, 1 << 10];
const LEVELS = [4, 8, 16, 24, 28];

export class Uart extends Peripheral {
  /** `line` has `incoming`, the bytes still to arrive, and counts `overruns`. The other end has the same speed. */
  constructor(chip, index, line, send) {
    super(chip, `UART${index}`);
    Object.assign(this, { index, line, send, isReceiving: false });
    this.sent = chip.clock.createAlarm(() => this.finishSending());
    this.received = chip.clock.createAlarm(() => this.finishReceiving());
    this.quiet = chip.clock.createAlarm(() => this.rx.length && this.signal(TIMEOUT));
    this.reset();
    this.listen();
  }

  reset() {
    this.sent.cancel();
    Object.assign(this, { rx: [], tx: [], shifting: null, raised: 0, overran: 0 });
    this.registers = { [IBRD]: 0, [FBRD]: 0, [LCR]: 0, [CR]: 0x300, [IFLS]: 0x12, [IMSC]: 0 };
    this.signal();
  }

  clkPeriChanged() {}

  get depth() {
    return this.registers[LCR] & 16 ? 32 : 1;
  }

  get bitNanos() {
    const divisor = this.registers[IBRD] + this.registers[FBRD] / 64;
    return divisor ? (16e9 * divisor) / this.rp2040.clkPeri : 1e9 / 115200;
  }

  get byteNanos() {
    const format = this.registers[LCR];
    return this.bitNanos * (7 + ((format >> 5) & 3) + ((format >> 1) & 1) + ((format >> 3) & 1));
  }

  level(shift, withoutFifo) {
    return this.depth > 1 ? LEVELS[(this.registers[IFLS] >> shift) & 7] : withoutFifo;
  }

  signal(bits = 0) {
    this.raised |= bits;
    this.rp2040.setInterrupt(20 + this.index, !!(this.raised & this.registers[IMSC]));
  }

  listen() {
    if (this.isReceiving || !this.line.incoming.length) return;
    this.isReceiving = true;
    this.received.schedule(this.byteNanos);
  }

  finishReceiving() {
    const byte = this.line.incoming.shift();
    this.isReceiving = false;
    this.listen();
    if ((this.registers[CR] & 0x201) !== 0x201) return;
    if (this.rx.length === this.depth) {
      this.line.overruns++;
      this.overran = 1;
      return this.signal(OVERRUN);
    }
    this.rx.push(byte | (this.overran << 11));
    this.overran = 0;
    this.quiet.schedule(32 * this.bitNanos);
    if (this.rx.length >= this.level(3, 1)) this.signal(RX);
  }

  startSending() {
    if (this.shifting !== null || !this.tx.length || (this.registers[CR] & 0x101) !== 0x101) return;
    this.shifting = this.tx.shift();
    this.sent.schedule(this.byteNanos);
    // The interrupt comes as the level passes the threshold, not while it stays below.
    if (this.tx.length === this.level(0, 0)) this.signal(TX);
  }

  finishSending() {
    this.send(this.shifting);
    this.shifting = null;
    this.startSending();
  }

  readUint32(offset) {
    const { rx, tx, depth } = this;
    switch (offset) {
      case DR: {
        const value = rx.shift() ?? 0;
        if (rx.length < this.level(3, 1)) this.raised &= ~RX;
        if (rx.length) this.quiet.schedule(32 * this.bitNanos);
        else this.raised &= ~TIMEOUT;
        this.signal();
        return value;
      }
      case FR: {
        const isBusy = this.shifting !== null || tx.length > 0;
        return (isBusy << 3) | (!rx.length << 4) | ((tx.length === depth) << 5) | ((rx.length === depth) << 6) | (!tx.length << 7);
      }
      case RSR: return this.overran << 3;
      case RIS: return this.raised;
      case MIS: return this.raised & this.registers[IMSC];
    }
    return this.registers[offset] ?? 0;
  }

  writeUint32(offset, value) {
    if (offset === DR) {
      if (this.tx.length < this.depth) this.tx.push(value & 255);
      if (this.tx.length > this.level(0, 0)) this.raised &= ~TX;
    } else if (offset === ICR) this.raised &= ~this.ones;
    else this.registers[offset] = value & 0xffff;
    this.startSending();
    this.signal();
  }
}
