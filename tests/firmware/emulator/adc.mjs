// The ADC. rp2040js's own cannot go round its channels, keeps START_ONE set, and leaves DREQ stale.
import { Peripheral } from "./library.mjs";

const [CS, RESULT, FCS, FIFO, DIV, INTR, INTE, INTF, INTS] = [0, 4, 8, 12, 16, 20, 24, 28, 32];
const [EN, START_ONE, START_MANY, READY] = [1, 1 << 2, 1 << 3, 1 << 8];
const [SHIFT, DREQ_EN, EMPTY, FULL, UNDER, OVER] = [2, 1 << 3, 1 << 8, 1 << 9, 1 << 10, 1 << 11];
const [DREQ, IRQ, DEPTH, CHANNELS] = [36, 22, 4, 5];
const CYCLE_NANOS = 1000 / 48;
const CONVERSION_CYCLES = 96;

export class Adc extends Peripheral {
  /** `convert(channel)` gives 12 bits. `counts` has `conversions` and `overflows`. */
  constructor(chip, convert, counts) {
    super(chip, "ADC");
    Object.assign(this, { convert, counts, alarm: chip.clock.createAlarm(() => this.finish()) });
    this.reset();
  }

  reset() {
    this.alarm.cancel();
    Object.assign(this, { cs: 0, fcs: 0, div: 0, inte: 0, intf: 0, result: 0, fifo: [], dueNanos: null });
    this.signal();
  }

  get isConverting() {
    return this.dueNanos !== null && this.dueNanos - this.rp2040.clock.nanos <= CONVERSION_CYCLES * CYCLE_NANOS + 1;
  }

  get raw() {
    return this.fcs & EN && this.fifo.length >= ((this.fcs >> 24) & 15) ? 1 : 0;
  }

  finishIn(cycles) {
    this.dueNanos = this.rp2040.clock.nanos + cycles * CYCLE_NANOS;
    this.alarm.schedule(cycles * CYCLE_NANOS);
  }

  finish() {
    let channel = (this.cs >> 12) & 7;
    this.result = this.convert(channel);
    this.counts.conversions++;
    if (this.fcs & EN && this.fifo.length === DEPTH) {
      this.fcs |= OVER;
      this.counts.overflows++;
    } else if (this.fcs & EN) this.fifo.push(this.fcs & SHIFT ? this.result >> 4 : this.result);
    const round = (this.cs >> 16) & 31;
    if (round) {
      do channel = (channel + 1) % CHANNELS;
      while (!(round & (1 << channel)));
      this.cs = (this.cs & ~0x7000) | (channel << 12);
    }
    this.dueNanos = null;
    if (this.cs & START_MANY) this.finishIn(Math.max(CONVERSION_CYCLES, 1 + this.div / 256));
    this.signal();
  }

  signal() {
    const { dma } = this.rp2040;
    if (this.fcs & DREQ_EN && this.fifo.length && this.raw) dma.setDREQ(DREQ);
    else dma.clearDREQ(DREQ);
    this.rp2040.setInterrupt(IRQ, !!((this.raw & this.inte) | this.intf));
  }

  readUint32(offset) {
    const level = this.fifo.length;
    switch (offset) {
      case CS: return this.cs | (this.cs & EN && !this.isConverting ? READY : 0);
      case RESULT: return this.result;
      case FCS: return this.fcs | (level << 16) | (level ? 0 : EMPTY) | (level === DEPTH ? FULL : 0);
      case DIV: return this.div;
      case INTR: return this.raw;
      case INTE: return this.inte;
      case INTF: return this.intf;
      case INTS: return (this.raw & this.inte) | this.intf;
      case FIFO: {
        if (!level) this.fcs |= UNDER;
        const value = this.fifo.shift() ?? 0;
        this.signal();
        return value;
      }
    }
    return 0;
  }

  writeUint32(offset, value) {
    if (offset === CS) {
      this.cs = value & 0x1f700b;
      if (!(value & EN) || (!(value & START_MANY) && !this.isConverting)) {
        this.alarm.cancel();
        this.dueNanos = null;
      }
      if (value & EN && value & (START_ONE | START_MANY) && this.dueNanos === null) this.finishIn(CONVERSION_CYCLES);
    } else if (offset === FCS) this.fcs = (this.fcs & (UNDER | OVER) & ~this.ones) | (value & 0x0f00000f);
    else if (offset === DIV) {
      this.div = value & 0xffffff;
      if (this.cs & START_MANY && !this.isConverting) this.finishIn(CONVERSION_CYCLES + 1 + this.div / 256);
    } else if (offset === INTE) this.inte = value & 1;
    else if (offset === INTF) this.intf = value & 1;
    this.signal();
  }
}
