// A region: the code that branches reach from one address, as one WebAssembly function with an entry for each block.
import { BLOCK_INSTRUCTIONS, COUNTERS, ENTRIES, INTERPRET, LEFT, MEMORIES, PC, SRAM, STALE, place } from "./layout.mjs";
import { LOCALS, decode, isWide, read, write } from "./thumb.mjs";
import {
  add, and, assemble, below, block, branch, branchIf, callHost, callTable, cases, count, get, give, lessSigned, load,
  loop, or, set, shl, shr, sub, when, xor,
} from "./wasm.mjs";

const MOST_INSTRUCTIONS = 250; // so a block's number fits in a byte
const [BLOCK, CYCLES_LEFT] = [0, 1];
const left = get(CYCLES_LEFT);

/** The instructions by address, and the addresses where a block must start. */
function explore(start, view, isTaken) {
  const found = new Map();
  const starts = new Set([start]);
  for (const first of starts) {
    for (let pc = first; !found.has(pc) && found.size < MOST_INSTRUCTIONS; ) {
      if (!place(pc) || !place(pc + 2) || isTaken(pc)) break;
      const op = view.getUint16(place(pc), true);
      const next = pc + (isWide(op) ? 4 : 2);
      const instruction = decode(op, view.getUint16(place(pc + 2), true), pc);
      if (instruction) found.set(pc, { ...instruction, pc, next });
      if (!instruction || instruction.to !== undefined) {
        if (!instruction || instruction.test || instruction.returns) starts.add(next);
        if (typeof instruction?.to === "number" && !instruction.returns) starts.add(instruction.to);
        break;
      }
      if (found.has(next) || (next - first) % (2 * BLOCK_INSTRUCTIONS) < next - pc) starts.add(next);
      pc = next;
    }
  }
  return { found, starts };
}

function split({ found, starts }) {
  const firsts = [...starts].filter((pc) => found.has(pc)).sort((a, b) => a - b);
  return firsts.map((pc) => {
    const run = [found.get(pc)];
    for (let last = run[0]; last.to === undefined && found.has(last.next) && !starts.has(last.next); )
      run.push((last = found.get(last.next)));
    return run;
  });
}

/** Whether a block's bytes differ from today's. Anything may write to SRAM, so its code is checked as it runs. */
function changed(run, view) {
  let differs = 0;
  for (let at = place(run[0].pc), end = place(run.at(-1).next); at < end; at += 4) {
    const now = end - at > 2 ? xor(load(0, at), view.getInt32(at, true)) : xor(load(0, at, 2), view.getUint16(at, true));
    differs = or(differs, now);
  }
  return differs;
}

function translateBlock(run, index, numbers, view, profiled) {
  const leave = (pc, spent, why) => [write(PC, pc), write(LEFT, sub(left, spent)), give(why)];
  const tally = (pc, cycles) => (profiled ? count(COUNTERS + 4 * place(pc), cycles) : []);
  function jump(to, spent, nesting) {
    const target = numbers.get(to);
    if (target === undefined) return [write(LEFT, sub(left, spent)), give(to)];
    const pay = set(CYCLES_LEFT, sub(left, spent));
    if (target <= index) return [pay, set(BLOCK, target), branch(numbers.size - index - 1 + nesting)];
    return target === index + 1 && !nesting ? pay : [pay, branch(target - index - 1 + nesting)];
  }

  // A block that an alarm could interrupt is left to rp2040js, so each alarm fires after the same instruction.
  const start = run[0].pc;
  const most = run.reduce((total, { cycles, test }) => total + cycles + (test ? 1 : 0), 0);
  const code = [when(lessSigned(left, most), leave(start, 0, INTERPRET))];
  if (start >= SRAM.address) code.push(when(changed(run, view), leave(start, 0, STALE)));
  let spent = 0;
  for (const { pc, next, cycles, code: effect } of run) {
    const access = (address, how) => [
      write(PC, next),
      write(LEFT, sub(left, spent)),
      when(callHost(address, how), [tally(pc, cycles), give(INTERPRET)]),
      set(CYCLES_LEFT, add(read(LEFT), spent + cycles)),
    ];
    code.push(effect({ interpret: leave(pc, spent, INTERPRET), access }), tally(pc, cycles));
    spent += cycles;
  }
  const { pc, next, to, test } = run.at(-1);
  if (test) code.push(when(test, [tally(pc, 1), jump(to, spent + 1, 1)]));
  return [code, jump(test || to === undefined ? next : to, spent, 0)];
}

/** The region at `start`, which stops short of addresses that are taken, or null if it would be empty. */
export function translate(start, view, isTaken, profiled) {
  const explored = explore(start, view, isTaken);
  if (!explored.found.has(start)) return null;
  const runs = split(explored);
  const numbers = new Map(runs.map((run, index) => [run[0].pc, index]));
  const blocks = runs.map((run, index) => translateBlock(run, index, numbers, view, profiled));
  const addresses = [...explored.found.keys()];
  return {
    bytes: assemble([set(CYCLES_LEFT, read(LEFT)), loop(cases(get(BLOCK), blocks))], { locals: LOCALS }),
    starts: [...numbers.keys()],
    addresses,
    low: Math.min(...addresses),
    high: Math.max(...addresses) + 4,
  };
}

/** The loop that runs one region after another, until it meets an address that has none. */
export function dispatcher() {
  const [ADDRESS, ENTRY] = [0, 1];
  const [address, entry] = [get(ADDRESS), get(ENTRY)];
  const untranslated = [write(PC, address), give(INTERPRET)];
  const tries = MEMORIES.map((memory) => [
    set(ENTRY, add(address, memory.at - memory.address)),
    branchIf(0, below(sub(address, memory.address), memory.size)),
  ]);
  const body = loop(
    block(tries, untranslated),
    set(ENTRY, load(shl(entry, 1), ENTRIES)),
    when(lessSigned(entry, 1), untranslated),
    set(ADDRESS, callTable(shr(entry, 8), and(entry, 255))),
    when(and(address, 1), give(address)),
    branch(0),
  );
  return assemble(body, { locals: 1, table: true });
}
