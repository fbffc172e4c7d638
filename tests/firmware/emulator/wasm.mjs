// Just enough of WebAssembly's binary format. Code is nested arrays of bytes, and every value is an i32.

function unsigned(n) {
  const bytes = [];
  for (; n > 127; n >>>= 7) bytes.push((n & 127) | 128);
  bytes.push(n);
  return bytes;
}

function signed(n) {
  const bytes = [];
  for (; n > 63 || n < -64; n >>= 7) bytes.push((n & 127) | 128);
  bytes.push(n & 127);
  return bytes;
}

/** An operand is code, or a number that stands for itself. */
const value = (x) => (typeof x === "number" ? [0x41, signed(x | 0)] : x);
const operator = (opcode) => (...operands) => [operands.map(value), opcode];

export const [isZero, eq, ne, lessSigned, below] = [0x45, 0x46, 0x47, 0x48, 0x49].map(operator);
export const [atLeastSigned, atLeast, select] = [0x4e, 0x4f, 0x1b].map(operator);
export const [add, sub, mul, and, or, xor] = [0x6a, 0x6b, 0x6c, 0x71, 0x72, 0x73].map(operator);
export const [shl, sar, shr, ror, extend8, extend16] = [0x74, 0x75, 0x76, 0x78, 0xc0, 0xc1].map(operator);
export const give = operator(0x0f);

export const get = (local) => [0x20, local];
export const set = (local, x) => [value(x), 0x21, local];

const LOADS = { 1: 0x2d, 2: 0x2f, 4: 0x28, "-1": 0x2c, "-2": 0x2e };
const STORES = { 1: 0x3a, 2: 0x3b, 4: 0x36 };
/** A negative size extends the sign. */
export const load = (base, offset, size = 4) => [value(base), LOADS[size], 0, unsigned(offset)];
export const store = (base, offset, x, size = 4) => [value(base), value(x), STORES[size], 0, unsigned(offset)];
/** Add to the 64-bit counter at a fixed place. */
export const count = (at, n) => [value(0), value(0), 0x29, 0, unsigned(at), 0x42, signed(n), 0x7c, 0x37, 0, unsigned(at)];

export const when = (test, yes, no) => [value(test), 0x04, 0x40, yes, no ? [0x05, no] : [], 0x0b];
export const block = (...body) => [0x02, 0x40, body, 0x0b];
export const loop = (...body) => [0x03, 0x40, body, 0x0b];
export const branch = (depth) => [0x0c, unsigned(depth)];
export const branchIf = (depth, test) => [test, 0x0d, unsigned(depth)];
export const callHost = (a, b) => [value(a), value(b), 0x10, 0];
export const callTable = (slot, argument) => [argument, slot, 0x11, 0, 0];

/** Start at the part that `index` names, and run on through those after it. */
export function cases(index, parts) {
  const table = [index, 0x0e, unsigned(parts.length - 1), parts.map((_, n) => unsigned(n))];
  return [parts.map(() => [0x02, 0x40]), table, parts.map((part) => [0x0b, part])];
}

function flatten(code, bytes = []) {
  for (const part of code) typeof part === "number" ? bytes.push(part) : flatten(part, bytes);
  return bytes;
}

function sized(...code) {
  const bytes = flatten(code);
  return [unsigned(bytes.length), bytes];
}

const I32 = 0x7f;
const name = (text) => sized([...Buffer.from(text)]);
const imported = (field, ...kind) => [name("host"), name(field), kind];

/** A module that exports `run(x)`. It imports `memory`, and either a `table` or `access(a, b)`. */
export function assemble(body, { locals, table = false }) {
  const second = table ? imported("table", 1, 0x70, 0, 0) : imported("access", 0, 1);
  const sections = [
    [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0],
    [1, sized(2, [0x60, 1, I32, 1, I32], [0x60, 2, I32, I32, 1, I32])],
    [2, sized(2, imported("memory", 2, 0, 0), second)],
    [3, sized(1, 0)],
    [7, sized(1, name("run"), 0, table ? 0 : 1)],
    [10, sized(1, sized(1, locals, I32, body, 0x00, 0x0b))],
  ];
  return Buffer.from(flatten(sections));
}
