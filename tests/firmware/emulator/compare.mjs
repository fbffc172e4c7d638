// Runs the same code on two chips, one with core.mjs and one with a plain loop over rp2040js's interpreter,
// and fails at the first difference. It prints what it ran, as JSON.
//   node compare.mjs FOLDER CHECK SEED
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { Cpu } from "./core.mjs";
import { romRoutine } from "./flash.mjs";
import { FOLDER, RP2040, USBCDC } from "./library.mjs";
import { decode } from "./thumb.mjs";

console.warn = () => {}; // rp2040js remarks on each random address in SIO

let seed = Number(process.argv[4]) || 1;
function random(limit = 2 ** 32) {
  seed ^= seed << 13;
  seed ^= seed >>> 17;
  seed ^= seed << 5;
  return (seed >>> 0) % limit;
}
const pick = (choices) => choices[random(choices.length)];

class Reference {
  busyCycles = 0;
  lowestSp = 0xffffffff;
  profile = null;
  hooks = new Map();
  constructor(chip, clock) {
    Object.assign(this, { core: chip.core, clock });
  }
  hook = (address, action) => this.hooks.set(address, action);
  stop = () => (this.stopped = true);
  flashChanged() {}
  runUntil(nanos) {
    const { core, clock } = this;
    for (this.stopped = false; clock.nanos < nanos && !this.stopped; ) {
      if (core.interruptsUpdated && core.checkForInterrupts()) core.waiting = false;
      if (core.waiting) {
        clock.tick(8 * Math.max(1, Math.ceil((Math.min(clock.nextAlarm?.nanos ?? nanos, nanos) - clock.nanos) / 8)));
        continue;
      }
      const pc = (core.PC = (core.PC & ~1) >>> 0);
      this.lowestSp = Math.min(this.lowestSp, core.SP);
      this.hooks.get(pc)?.();
      if (core.PC !== pc) continue;
      const cycles = core.executeInstruction();
      this.busyCycles += cycles;
      this.profile?.set(pc, (this.profile.get(pc) ?? 0) + cycles);
      clock.tick(8 * cycles);
    }
    this.lowestSp = Math.min(this.lowestSp, core.SP);
  }
}

function pair(options) {
  return [Cpu, Reference].map((Loop) => {
    const chip = new RP2040();
    const { clock } = chip;
    chip.logger = { debug() {}, info() {}, warn() {}, error() {} };
    return { chip, clock, core: chip.core, cpu: new Loop(chip, clock, { interpret: false, ...options }), told: [] };
  });
}

function assertSame(sides, what, sramBytes) {
  const [ours, theirs] = sides.map(({ core, clock, cpu, told }) => {
    const { N, Z, C, V, PM, IPSR, cycles, waiting } = core;
    const registers = [...core.registers.subarray(0, 15), core.PC & ~1].join();
    return JSON.stringify({ registers, N, Z, C, V, PM, IPSR, cycles, waiting, told }) + [clock.nanos, cpu.busyCycles, cpu.lowestSp];
  });
  assert.equal(ours, theirs, `${what}:\n${ours}\n${theirs}`);
  const [a, b] = sides.map(({ chip }) => chip.sram.subarray(0, sramBytes));
  assert.ok(Buffer.compare(a, b) === 0, `${what}: SRAM differs`);
}

const STAY = 0xe7fe; // b .
const NUMBERS = [0, 1, 2, 4, 31, 32, 33, 255, 256, 0x7fffffff, 0x80000000, 0xfffffffe, 0xffffffff];
// Data in each memory, the ends of each, the timer, and the divider.
const ADDRESSES = [0x20000200, 0x20000200, 0x10000200, 0x200, 0x20041ff8, 0x1ffffffc, 0x10fffff8, 0x3ff8, 0x40054024, 0xd0000060];
const operand = () => pick([random, () => pick(NUMBERS), () => pick(ADDRESSES) + pick([0, 0, 0, 1, 2, 4]), () => 4 * random(8)])();
const WIDE = [[0xf3bf, 0x8f4f], [0xf3bf, 0x8f5f], [0xf3bf, 0x8f6f], [0xf3ef, 0x8310], [0xf382, 0x8810], [0xf3ef, 0x8100]];
const SINGULAR = [[0xb662], [0xb672], [0xbf00], [0xbf40], ...WIDE];

/** Run each program from several states. The same two places are used again and again, as a heap is. */
function runPrograms(programs, states) {
  const sides = pair({ visitsToTranslate: 1 });
  const data = Uint32Array.from({ length: 512 }, operand);
  for (const { chip } of sides) {
    // rp2040js would let a stray store rewrite ROM, or start a peripheral that never stops.
    chip.peripherals = { 0x40054: chip.peripherals[0x40054] };
    const write = chip.writeUint32.bind(chip);
    chip.writeUint32 = (address, value) => [0x2, 0x4, 0xd].includes(address >>> 28) && write(address, value);
    for (const memory of [chip.sram, chip.flash, chip.bootrom]) {
      new Uint16Array(memory.buffer, memory.byteOffset, memory.byteLength / 2).fill(STAY);
      new Uint32Array(memory.buffer, memory.byteOffset).set(data);
    }
  }
  let translated = 0;
  for (const program of programs) {
    const start = pick([0x10008000, 0x20008000]) + pick([0, 2]);
    for (const { chip, cpu } of sides) {
      const memory = start < 0x20000000 ? chip.flashView : chip.sramView;
      for (let i = 0; i < 64; i++) memory.setUint16((start & 0xffff) + 2 * i, program[i] ?? STAY, true);
      if (start < 0x20000000) cpu.flashChanged(0x8000, 130);
    }
    const before = sides[0].cpu.busyCycles - sides[0].cpu.interpretedCycles;
    for (let n = 0; n < states; n++) {
      const registers = Array.from({ length: 15 }, operand);
      const [flags, cycles] = [random(), 12 * program.length + random(8)];
      registers[13] = n ? 0x20000400 : pick(ADDRESSES);
      for (const { core, cpu, clock } of sides) {
        core.registers.set([...registers, start]);
        Object.assign(core, { APSR: flags, PM: !!(flags & 1), waiting: false, interruptsUpdated: false });
        cpu.lowestSp = 0xffffffff;
        cpu.runUntil(clock.nanos + 8 * cycles);
      }
      assertSame(sides, `${program.map((op) => op.toString(16))} at ${start.toString(16)} from ${registers}`, 4096);
    }
    translated += sides[0].cpu.busyCycles - sides[0].cpu.interpretedCycles > before;
  }
  return { programs: programs.length, translated };
}

function instructions() {
  // An opcode's top ten bits settle what it is, so this takes in every kind, with each shift and offset.
  const narrow = Array.from({ length: 2 * (0xe800 >> 6) }, (_, n) => [((n >> 1) << 6) | random(64)]);
  const high = Array.from({ length: 256 }, (_, n) => [0x4400 | (n << 2) | (n >= 192 ? 0 : random(4))]);
  const calls = Array.from({ length: 32 }, () => [0xf000 | random(0x800), 0xd000 | (random() & 0x2fff)]);
  return runPrograms([...narrow, ...high, ...calls, ...SINGULAR].filter(([op, second]) => decode(op, second, 0)), 12);
}

function programs() {
  const nearBranch = () => [0xd000 | (random(14) << 8) | ((random(16) - 8) & 255)];
  const straight = () => [pick([random(0x4400), random(0x4400), 0x4800 + random(0x6800), 0xc000 + random(0x1000)])];
  const next = () => pick([straight, straight, straight, straight, nearBranch, () => pick(SINGULAR)])();
  return runPrograms(Array.from({ length: 200 }, () => Array.from({ length: 30 }, next).flat()), 6);
}

const SCRIPT = `
import machine, micropython, time
ticks = []
machine.Timer(freq=1000, callback=lambda timer: ticks.append(machine.ADC(0).read_u16()))
for n in range(3):
    exec("@micropython.viper\\ndef f() -> int:\\n t = 0\\n for i in range(2000): t += i * %d\\n return t" % n)
    with open("saved", "a") as file:
        file.write("%d %.3f " % (f(), sum(i ** 0.5 for i in range(200))))
    del f
    __import__("gc").collect()
    time.sleep_ms(3)
print(open("saved").read(), len(ticks) > 5)
`;

function boot(side) {
  const { chip, core, cpu, clock } = side;
  const rom = fs.readFileSync(path.join(FOLDER, "rom.bin"));
  chip.loadBootrom(new Uint32Array(new Uint8Array(rom).buffer));
  chip.flash.set(fs.readFileSync(path.join(FOLDER, "pico.bin")));
  const r = core.registers;
  const routine = (name, length, action) =>
    cpu.hook(romRoutine(rom, name), () => {
      action();
      cpu.flashChanged(r[0], r[length]);
      core.PC = core.LR & ~1;
    });
  routine("RE", 1, () => chip.flash.fill(255, r[0], r[0] + r[1]));
  routine("RP", 2, () => chip.flash.set(chip.sram.subarray(r[1] - 0x20000000).subarray(0, r[2]), r[0]));
  side.usb = new USBCDC(chip.usbCtrl);
  side.usb.onDeviceConnected = () => side.usb.sendSerialByte(13);
  side.output = "";
  side.usb.onSerialData = (bytes) => {
    side.output += Buffer.from(bytes);
    side.told.push(clock.nanos);
    cpu.stop();
  };
  core.PC = 0x10000000;
}

function firmware() {
  const sides = pair();
  sides.forEach(boot);
  let typed = false;
  while (!sides[0].output.endsWith("\x04>")) {
    assert.ok(sides[0].clock.nanos < 5e9, `the script did not end: ${sides[0].output}`);
    const nanos = 1 + random(2e6);
    if (!typed && sides[0].output.endsWith(">>> ")) {
      typed = true;
      for (const { usb, cpu } of sides) {
        for (const byte of Buffer.from(`\x01${SCRIPT}\x04`)) usb.sendSerialByte(byte);
        cpu.profile = new Map();
      }
    }
    for (const { cpu, clock } of sides) cpu.runUntil(clock.nanos + nanos);
    assertSame(sides, `at ${sides[1].clock.nanos} ns`);
  }
  assert.deepEqual(...sides.map(({ cpu }) => [...cpu.profile].sort(([a], [b]) => a - b)));
  const { output, cpu } = sides[0];
  return { output, cycles: cpu.busyCycles, interpreted: cpu.interpretedCycles };
}

console.log(JSON.stringify({ instructions, programs, firmware }[process.argv[3]]()));
