// Where the chip's memories and the core's state lie in the memory that translated code sees.

/** Each of the chip's memories: its address on the chip, its size, and its place here. */
export const SRAM = { address: 0x20000000, size: 264 << 10, at: 0x1000 };
export const ROM = { address: 0, size: 16 << 10, at: 0x50000 };
export const FLASH = { address: 0x10000000, size: 16 << 20, at: 0x60000 };
export const MEMORIES = [SRAM, FLASH, ROM];
const END = FLASH.at + FLASH.size;

/** The place of a chip's address, or 0 if no memory is there. */
export function place(address) {
  for (const memory of MEMORIES) {
    const offset = address - memory.address;
    if (offset >= 0 && offset < memory.size) return memory.at + offset;
  }
  return 0;
}

// Words of state, by index. The sixteen registers come first.
export const [SP, LR, PC] = [13, 14, 15];
/** N and V are their words' signs, Z is set when its word is zero, and C is 0 or 1. */
export const [N, Z, C, V] = [16, 17, 18, 19];
export const PRIMASK = 20;
/** Whether an interrupt waits to be unmasked. */
export const PENDING = 21;
/** The cycles that may still run before an alarm is due. */
export const LEFT = 22;
export const LOWEST_SP = 23;

/** For each halfword, a word: `slot << 8 | block` where translated code starts, or else minus its visits. */
export const ENTRIES = END;
/** For each halfword, 64 bits: the cycles spent there, while there is a profile. */
export const COUNTERS = ENTRIES + 2 * END;
export const PAGES = (COUNTERS + 4 * END) >> 16;

// Translated code returns the next address, or one of these with the address in PC.
export const INTERPRET = 1;
export const STALE = 3;

/** The most instructions in a block, and more cycles than they can take without a peripheral. */
export const BLOCK_INSTRUCTIONS = 24;
export const BLOCK_CYCLES = 12 * BLOCK_INSTRUCTIONS;
