// What each Thumb instruction does, as WebAssembly, at the cost in cycles that rp2040js gives it.
import { C, FLASH, LOWEST_SP, LR, MEMORIES, N, PC, PENDING, PRIMASK, SP, SRAM, V, Z, place } from "./layout.mjs";
import {
  add, and, atLeast, atLeastSigned, below, block, branch, branchIf, eq, extend16, extend8, get, isZero, lessSigned,
  load, mul, ne, or, ror, sar, select, set, shl, shr, store, sub, when, xor,
} from "./wasm.mjs";

// Locals 0 and 1 belong to the region.
const [X, Y, RESULT] = [2, 3, 4];
const [x, y, result] = [X, Y, RESULT].map(get);
export const LOCALS = 4;

export const read = (word) => load(0, 4 * word);
export const write = (word, value) => store(0, 4 * word, value);
const not = (value) => xor(value, -1);
const bit = (value, n) => and(shr(value, n), 1);
const plain = (...code) => ({ cycles: 1, code: () => code });

/** Set N and Z by a value, and keep it in register `d` unless that is null. */
const flagged = (d, value) => [set(RESULT, value), write(N, result), write(Z, result), d === null ? [] : write(d, result)];

function sum(d, a, b, carry) {
  const total = carry ? add(add(x, y), carry) : add(x, y);
  const carried = carry ? or(below(result, x), and(carry, eq(result, x))) : below(result, x);
  return plain(set(X, a), set(Y, b), flagged(d, total), write(C, carried), write(V, and(xor(x, result), xor(y, result))));
}

const difference = (d, a, b) =>
  plain(set(X, a), set(Y, b), flagged(d, sub(x, y)), write(C, atLeast(x, y)), write(V, and(xor(x, y), xor(x, result))));

/** A shift of `x` by `y`, a register's low byte. A shift by nothing leaves C alone. */
const shift = (d, m, value, carry) =>
  plain(set(X, read(d)), set(Y, and(read(m), 255)), flagged(d, value), when(y, write(C, carry)));

function shiftByConstant(kind, d, m, n) {
  if (kind === 0 && n === 0) return plain(flagged(d, read(m)));
  const value = [shl(x, n), n ? shr(x, n) : 0, sar(x, n || 31)][kind];
  return plain(set(X, read(m)), flagged(d, value), write(C, bit(x, kind ? (n || 32) - 1 : 32 - n)));
}

function arithmetic(kind, d, m) {
  const [a, b] = [read(d), read(m)];
  const within = (limit, value) => select(value, 0, below(y, limit));
  const clamped = (n) => select(n, 31, below(n, 32));
  switch (kind) {
    case 0: return plain(flagged(d, and(a, b)));
    case 1: return plain(flagged(d, xor(a, b)));
    case 2: return shift(d, m, within(32, shl(x, y)), within(33, bit(x, sub(32, y))));
    case 3: return shift(d, m, within(32, shr(x, y)), within(33, bit(x, sub(y, 1))));
    case 4: return shift(d, m, sar(x, clamped(y)), bit(x, clamped(sub(y, 1))));
    case 5: return sum(d, a, b, read(C));
    case 6: return sum(d, a, not(b), read(C));
    case 7: return shift(d, m, ror(x, y), shr(result, 31));
    case 8: return plain(flagged(null, and(a, b)));
    case 9: return difference(d, 0, b);
    case 10: return difference(null, a, b);
    case 11: return sum(null, a, b);
    case 12: return plain(flagged(d, or(a, b)));
    case 13: return plain(flagged(d, mul(a, b)));
    case 14: return plain(flagged(d, and(a, not(b))));
    default: return plain(flagged(d, not(b)));
  }
}

const moveStack = (value) => [set(X, value), write(SP, x), when(below(x, read(LOWEST_SP)), write(LOWEST_SP, x))];
const returnsFromException = (address) => atLeast(address, 0xf0000000);

function highRegisters(op, pc) {
  const [kind, d, m] = [(op >> 8) & 3, ((op >> 4) & 8) | (op & 7), (op >> 3) & 15];
  if (kind === 1) return d === PC || m === PC ? null : difference(null, read(d), read(m));
  if (kind === 3) {
    if (op & 7 || m === PC || m === SP) return null;
    const to = and(read(m), ~1);
    if (op & 0x80) return { cycles: 2, code: () => write(LR, pc + 3), to, returns: true };
    return { cycles: 2, code: (exits) => when(returnsFromException(read(m)), exits.interpret), to };
  }
  const operand = (n) => (n === PC ? pc + 4 : read(n));
  const value = kind ? operand(m) : add(operand(d), operand(m));
  if (d === PC) return { cycles: 2, code: () => [], to: and(value, ~1) };
  return plain(d === SP ? moveStack(and(value, ~3)) : write(d, value));
}

/** Whether `bytes` at `x` are aligned and inside a memory. The rotation makes a misaligned offset huge. */
function inside(memory, bytes) {
  const alignment = Math.min(bytes >> 1, 2);
  return below(ror(sub(x, memory.address), alignment), ((memory.size - bytes) >> alignment) + 1);
}

/** Run `direct` with `y` as the place of the address `x`, or `otherwise` if none of `memories` has it. */
function located(memories, bytes, direct, otherwise) {
  const tries = memories.map((memory) => [set(Y, add(x, memory.at - memory.address)), branchIf(0, inside(memory, bytes))]);
  return block(block(tries, otherwise, branch(1)), direct);
}

function transfer(stores, size, t, address) {
  const direct = stores ? store(y, 0, read(t), size) : write(t, load(y, 0, size));
  const bytes = Math.abs(size);
  const onBus = (exits) => [when(and(x, bytes - 1), exits.interpret), exits.access(x, (size << 8) | (stores << 4) | t)];
  const code = (exits) => [set(X, address), located(stores ? [SRAM] : MEMORIES, bytes, direct, onBus(exits))];
  return { cycles: 2, code };
}

function literal(t, address) {
  return place(address) ? { cycles: 2, code: () => write(t, load(0, place(address))) } : null;
}

const listed = (op) => [0, 1, 2, 3, 4, 5, 6, 7].filter((n) => op & (1 << n));
const loadAll = (list) => list.map((n, i) => write(n, load(y, 4 * i)));
const storeAll = (list) => list.map((n, i) => store(y, 4 * i, read(n)));

function multiple(op) {
  const [n, list, loads] = [(op >> 8) & 7, listed(op), op & 0x800];
  if (!list.length) return null;
  const bytes = 4 * list.length;
  const direct = [loads ? loadAll(list) : storeAll(list), list.includes(n) ? [] : write(n, add(x, bytes))];
  const code = (exits) => [set(X, read(n)), located(loads ? [SRAM, FLASH] : [SRAM], bytes, direct, exits.interpret)];
  return { cycles: 1 + list.length, code };
}

function pushOrPop(op) {
  const [list, pops, links] = [listed(op), op & 0x800, (op >> 8) & 1];
  const bytes = 4 * (list.length + links);
  if (!bytes) return null;
  const onStack = (address, direct, exits) => [set(X, address), located([SRAM], bytes, direct, exits.interpret)];
  const cycles = 1 + list.length;
  if (!pops) {
    const direct = [storeAll(links ? [...list, LR] : list), moveStack(x)];
    return { cycles, code: (exits) => onStack(sub(read(SP), bytes), direct, exits) };
  }
  const direct = [loadAll(list), write(SP, add(x, bytes))];
  if (!links) return { cycles, code: (exits) => onStack(read(SP), direct, exits) };
  const check = (exits) => [set(RESULT, load(y, bytes - 4)), when(returnsFromException(result), exits.interpret)];
  return { cycles: cycles + 2, code: (exits) => onStack(read(SP), [check(exits), direct], exits), to: and(result, ~1) };
}

/** rp2040js takes the interrupt, if unmasking lets one in. */
const mask = (cycles, value) => ({ cycles, code: (exits) => [when(read(PENDING), exits.interpret), write(PRIMASK, value)] });

function miscellaneous(op, d, m) {
  const swapped = or(and(shr(read(m), 8), 0x00ff00ff), and(shl(read(m), 8), 0xff00ff00));
  if ((op & 0x600) === 0x400) return pushOrPop(op);
  if (op >> 8 === 0xb0) return plain(moveStack((op & 0x80 ? sub : add)(read(SP), (op & 127) << 2)));
  if (op === 0xb672) return plain(write(PRIMASK, 1));
  if (op === 0xb662) return mask(1, 0);
  if (op === 0xbf00 || op === 0xbf40) return plain(); // NOP, and SEV, which rp2040js ignores
  switch (op & 0xffc0) {
    case 0xb200: return plain(write(d, extend16(read(m))));
    case 0xb240: return plain(write(d, extend8(read(m))));
    case 0xb280: return plain(write(d, and(read(m), 0xffff)));
    case 0xb2c0: return plain(write(d, and(read(m), 0xff)));
    case 0xba00: return plain(write(d, ror(swapped, 16)));
    case 0xba40: return plain(write(d, swapped));
    case 0xbac0: return plain(write(d, extend16(swapped)));
    default: return null;
  }
}

function condition(code) {
  const [zero, nonzero, ordered] = [isZero(read(Z)), ne(read(Z), 0), atLeastSigned(xor(read(N), read(V)), 0)];
  const negative = (word) => lessSigned(read(word), 0);
  const test = [zero, read(C), negative(N), negative(V), and(read(C), nonzero), ordered, and(ordered, nonzero)][code >> 1];
  return code & 1 ? isZero(test) : test;
}

function wide(op, second, pc) {
  if (op >> 11 === 0b11110 && (second & 0xd000) === 0xd000) {
    const sign = (op >> 10) & 1;
    const high = (n) => 1 ^ sign ^ ((second >> n) & 1);
    const offset = (-sign << 24) | (high(13) << 23) | (high(11) << 22) | ((op & 0x3ff) << 12) | ((second & 0x7ff) << 1);
    return { cycles: 3, code: () => write(LR, pc + 5), to: (pc + 4 + offset) >>> 0, returns: true };
  }
  if (op === 0xf3bf && [0x8f4, 0x8f5, 0x8f6].includes(second >> 4)) return { cycles: 3, code: () => [] };
  const d = (second >> 8) & 15;
  if (op === 0xf3ef && (second & 0xf0ff) === 0x8010 && d < SP) return { cycles: 3, code: () => write(d, read(PRIMASK)) };
  if (op >> 4 === 0xf38 && second === 0x8810 && (op & 15) < SP) return mask(3, and(read(op & 15), 1));
  return null;
}

export const isWide = (op) => op >= 0xe800;

/**
 * The instruction at `pc`, or null if it is left to rp2040js. It has `cycles` and `code(exits)`. A branch has `to`
 * (an address, or code for one), and may have a `test` (passing costs a cycle more) or be a call that `returns`.
 */
export function decode(op, second, pc) {
  const [d, m, third, upper] = [op & 7, (op >> 3) & 7, (op >> 6) & 7, (op >> 8) & 7];
  const [five, eight, kind] = [(op >> 6) & 31, op & 255, op >> 11];
  const stores = kind & 1 ? 0 : 1;
  const nearby = ((pc + 4) & ~3) + 4 * eight;
  switch (kind) {
    case 0: case 1: case 2: return shiftByConstant(kind, d, m, five);
    case 3: return (op & 0x200 ? difference : sum)(d, read(m), op & 0x400 ? third : read(third));
    case 4: return plain(flagged(upper, eight));
    case 5: return difference(null, read(upper), eight);
    case 6: return sum(upper, read(upper), eight);
    case 7: return difference(upper, read(upper), eight);
    case 8: return op & 0x400 ? highRegisters(op, pc) : arithmetic(five & 15, d, m);
    case 9: return literal(upper, nearby);
    case 10: case 11: {
      const form = (op >> 9) & 7;
      return transfer(form < 3 ? 1 : 0, [4, 2, 1, -1, 4, 2, 1, -2][form], d, add(read(m), read(third)));
    }
    case 12: case 13: return transfer(stores, 4, d, add(read(m), 4 * five));
    case 14: case 15: return transfer(stores, 1, d, add(read(m), five));
    case 16: case 17: return transfer(stores, 2, d, add(read(m), 2 * five));
    case 18: case 19: return transfer(stores, 4, upper, add(read(SP), 4 * eight));
    case 20: return plain(write(upper, nearby));
    case 21: return plain(write(upper, add(read(SP), 4 * eight)));
    case 22: case 23: return miscellaneous(op, d, m);
    case 24: case 25: return multiple(op);
    case 26: case 27: {
      const code = (op >> 8) & 15;
      return code > 13 ? null : { ...plain(), test: condition(code), to: (pc + 4 + ((op << 24) >> 23)) >>> 0 };
    }
    case 28: return { cycles: 2, code: () => [], to: (pc + 4 + ((op << 21) >> 20)) >>> 0 };
    default: return wide(op, second, pc);
  }
}
