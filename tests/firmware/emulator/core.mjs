// A fast instruction loop for an rp2040js chip. Code that runs often is translated to WebAssembly, and rp2040js
// interprets the rest. Registers, memory, cycles and the moment of each alarm are the same either way.
// WELLHEAD_INTERPRET=1 turns translation off.
import {
  BLOCK_CYCLES, C, COUNTERS, ENTRIES, FLASH, LEFT, LOWEST_SP, N, PAGES, PC, PENDING, PRIMASK, ROM, SP, SRAM, STALE, V, Z,
  place,
} from "./layout.mjs";
import { dispatcher, translate } from "./region.mjs";

const CYCLE_NANOS = 8;
const MOST_CYCLES = 1 << 29;
const MOST_MODULES = 10_000;

// Kept across resets, since each boot translates much the same code.
const modules = new Map();

function instantiate(bytes, host) {
  const key = bytes.toString("latin1");
  if (modules.size >= MOST_MODULES) modules.clear();
  if (!modules.has(key)) modules.set(key, new WebAssembly.Module(bytes));
  return new WebAssembly.Instance(modules.get(key), { host }).exports.run;
}

/** Move the chip's memories and registers to where translated code can reach them. */
function rehouse(chip, buffer) {
  const moved = (old, at) => {
    const array = new old.constructor(buffer, at, old.length);
    array.set(old);
    return array;
  };
  chip.core.registers = moved(chip.core.registers, 0);
  chip.bootrom = moved(chip.bootrom, ROM.at);
  chip.sram = moved(chip.sram, SRAM.at);
  chip.sramView = new DataView(buffer, SRAM.at, SRAM.size);
  chip.flash = moved(chip.flash, FLASH.at);
  chip.flash16 = new Uint16Array(buffer, FLASH.at, FLASH.size / 2);
  chip.flashView = new DataView(buffer, FLASH.at, FLASH.size);
}

export class Cpu {
  /** Cycles spent on instructions, as opposed to asleep. */
  busyCycles = 0;
  /** How many of those rp2040js interpreted. */
  interpretedCycles = 0;

  #chip; #core; #clock; #visitsToTranslate;
  #view; #state; #entries; #counters; #host; #dispatch;
  #regions = [null]; // by slot in the table; an entry is never zero
  #hooks = new Map();
  #profile = null;
  #stopped = false;
  #untilNanos = 0;
  #settledLeft = 0; // what LEFT was when the clock was last right
  #lastInterpreted = 0;

  /** This replaces `chip.flash`, `chip.sram` and `chip.core.registers`: keep no earlier reference to them. */
  constructor(chip, clock, { interpret = !!Number(process.env.WELLHEAD_INTERPRET), visitsToTranslate = 200 } = {}) {
    [this.#chip, this.#core, this.#clock] = [chip, chip.core, clock];
    this.#visitsToTranslate = interpret ? 0 : visitsToTranslate;
    const memory = new WebAssembly.Memory({ initial: PAGES, maximum: PAGES });
    const table = new WebAssembly.Table({ element: "anyfunc", initial: 256 });
    rehouse(chip, memory.buffer);
    this.#view = new DataView(memory.buffer);
    this.#state = new Int32Array(memory.buffer, 0, LOWEST_SP + 1);
    this.#entries = new Int32Array(memory.buffer, ENTRIES);
    this.#counters = new BigUint64Array(memory.buffer, COUNTERS);
    this.#host = { memory, table, access: (address, how) => this.#access(address >>> 0, how) };
    this.#dispatch = instantiate(dispatcher(), this.#host);
    this.lowestSp = 0xffffffff;
  }

  /** The lowest that the stack pointer has been. Assign to it to start again. */
  get lowestSp() {
    return this.#state[LOWEST_SP] >>> 0;
  }

  set lowestSp(address) {
    this.#state[LOWEST_SP] = Math.min(address, 0xffffffff);
  }

  /** Cycles by instruction address. Assign a Map to start counting, and null to stop. Read it through here. */
  get profile() {
    for (const region of this.#regions) if (region) this.#collect(region);
    return this.#profile;
  }

  set profile(cycles) {
    this.#forget(0, 2 ** 32);
    this.#profile = cycles;
  }

  /** Call `action` before the instruction at `address`. If it moves PC, that instruction does not run. */
  hook(address, action) {
    address = (address & ~1) >>> 0;
    this.#hooks.set(address, action);
    this.#forget(address, address + 2);
  }

  /** Say that flash was written. */
  flashChanged(offset, length) {
    this.#forget(FLASH.address + offset, FLASH.address + offset + length);
  }

  /** Make `runUntil` return once the present instruction is done. */
  stop() {
    this.#stopped = true;
  }

  /** Run until the clock reads `nanos`, to the end of an instruction, or until `stop`. */
  runUntil(nanos) {
    const [core, clock] = [this.#core, this.#clock];
    this.#stopped = false;
    this.#untilNanos = nanos;
    let declined = false; // translated code has just handed this instruction back
    while (clock.nanos < nanos && !this.#stopped) {
      if (core.interruptsUpdated && core.checkForInterrupts()) core.waiting = false;
      if (core.waiting) {
        clock.tick((this.#cyclesLeft() + 1) * CYCLE_NANOS);
        continue;
      }
      this.#state[PC] &= ~1;
      const pc = core.registers[PC];
      this.#noteStack();
      if (!declined && !core.interruptsUpdated && this.#isTranslated(pc)) {
        this.#runTranslated(pc);
        declined = true;
      } else {
        this.#interpret(pc);
        declined = false;
      }
    }
    this.#noteStack();
  }

  #noteStack() {
    const state = this.#state;
    if (state[SP] >>> 0 < state[LOWEST_SP] >>> 0) state[LOWEST_SP] = state[SP];
  }

  /** The cycles that can pass with no alarm due and the run not over. */
  #cyclesLeft() {
    const { nanos, nextAlarm } = this.#clock;
    const due = nextAlarm ? Math.min(nextAlarm.nanos, this.#untilNanos) : this.#untilNanos;
    return Math.max(0, Math.min(Math.ceil((due - nanos) / CYCLE_NANOS) - 1, MOST_CYCLES));
  }

  #interpret(pc) {
    const core = this.#core;
    const hook = this.#hooks.get(pc);
    if (hook) {
      hook(this);
      if ((core.PC & ~1) >>> 0 !== pc) return;
    }
    // An interrupt that a hook raised waits for this instruction, or the hook would run twice.
    const raised = core.interruptsUpdated;
    core.interruptsUpdated = false;
    const cycles = core.executeInstruction();
    core.interruptsUpdated ||= raised;
    this.#lastInterpreted = pc;
    this.busyCycles += cycles;
    this.interpretedCycles += cycles;
    if (this.#profile) this.#tally(pc, cycles);
    this.#clock.tick(cycles * CYCLE_NANOS);
  }

  #runTranslated(pc) {
    const core = this.#core;
    const state = this.#state;
    state[N] = core.N ? -1 : 0;
    state[Z] = core.Z ? 0 : 1;
    state[C] = core.C ? 1 : 0;
    state[V] = core.V ? -1 : 0;
    state[PRIMASK] = core.PM ? 1 : 0;
    const pending = core.pendingPendSV || core.pendingSystick || core.pendingSVCall;
    state[PENDING] = pending ? 1 : core.pendingInterrupts & core.enabledInterrupts;
    state[LEFT] = this.#settledLeft = this.#cyclesLeft();
    const why = this.#dispatch(pc);
    core.N = state[N] < 0;
    core.Z = state[Z] === 0;
    core.C = state[C] !== 0;
    core.V = state[V] < 0;
    core.PM = state[PRIMASK] !== 0;
    if (why === STALE) this.#drop(this.#entries[place(core.PC) >> 1] >> 8);
    this.#settle();
    if (core.PC !== pc) this.#isTranslated(core.PC);
  }

  /** Bring the clock up to what translated code has run. */
  #settle() {
    const cycles = this.#settledLeft - this.#state[LEFT];
    this.busyCycles += cycles;
    this.#core.cycles += cycles;
    this.#clock.tick(cycles * CYCLE_NANOS);
  }

  /** A load or store that is not plainly to memory. Returns 1 if translated code must stop after it. */
  #access(address, how) {
    const chip = this.#chip;
    const core = this.#core;
    const size = how >> 8;
    const stores = (how & 16) !== 0;
    const t = how & 7;
    const r = core.registers;
    this.#settle();
    if (!stores) {
      if (size === 4) r[t] = chip.readUint32(address);
      else if (size > 0) r[t] = size === 2 ? chip.readUint16(address) : chip.readUint8(address);
      else r[t] = size === -2 ? (chip.readUint16(address) << 16) >> 16 : (chip.readUint8(address) << 24) >> 24;
    } else if (size === 4) chip.writeUint32(address, r[t]);
    else if (size === 2) chip.writeUint16(address, r[t]);
    else chip.writeUint8(address, r[t]);
    const cycles = 1 + core.cyclesIO(address, stores);
    if (this.#profile) this.#tally(r[PC] - 2, cycles - 2); // translated code counts two
    this.#settledLeft = this.#cyclesLeft();
    const left = (this.#state[LEFT] = this.#settledLeft - cycles);
    return left < BLOCK_CYCLES || core.interruptsUpdated || this.#stopped ? 1 : 0;
  }

  /** Whether translated code starts at `pc`. A place that is often jumped to gets some. */
  #isTranslated(pc) {
    const index = this.#visitsToTranslate && place(pc) >> 1;
    if (!index) return false;
    const entries = this.#entries;
    if (entries[index] > 0) return true;
    const step = pc - this.#lastInterpreted;
    if (step === 2 || step === 4 || --entries[index] > -this.#visitsToTranslate) return false;
    entries[index] = 0;
    const isTaken = (address) => this.#hooks.has(address) || entries[place(address) >> 1] > 0;
    const region = translate(pc, this.#view, isTaken, !!this.#profile);
    if (region) this.#install(region);
    return !!region;
  }

  #install({ bytes, ...region }) {
    const { table } = this.#host;
    const free = this.#regions.indexOf(null, 1);
    const slot = free > 0 ? free : this.#regions.length;
    if (slot >= table.length) table.grow(table.length);
    table.set(slot, instantiate(bytes, this.#host));
    this.#regions[slot] = region;
    region.starts.forEach((pc, block) => (this.#entries[place(pc) >> 1] = (slot << 8) | block));
  }

  #forget(low, high) {
    this.#regions.forEach((region, slot) => region && region.low < high && low < region.high && this.#drop(slot));
  }

  #drop(slot) {
    const region = this.#regions[slot];
    this.#collect(region);
    for (const pc of region.starts) this.#entries[place(pc) >> 1] = 0;
    this.#regions[slot] = null;
  }

  #collect(region) {
    if (!this.#profile) return;
    for (const pc of region.addresses) {
      const index = place(pc) >> 1;
      if (this.#counters[index]) this.#tally(pc, Number(this.#counters[index]));
      this.#counters[index] = 0n;
    }
  }

  #tally(pc, cycles) {
    this.#profile.set(pc, (this.#profile.get(pc) ?? 0) + cycles);
  }
}
