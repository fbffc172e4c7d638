// A W25Q16's erasing and programming, with its typical times. It stands in for those two routines of the boot ROM.

const [SECTOR_BYTES, SECTOR_NANOS, PAGE_BYTES, PAGE_NANOS] = [4096, 45e6, 256, 0.4e6];
export const FLASH_BYTES = 2 << 20;

export function romRoutine(rom, code) {
  for (let at = rom.readUInt16LE(0x14); rom.readUInt16LE(at); at += 4)
    if (rom.toString("latin1", at, at + 2) === code) return rom.readUInt16LE(at + 2) & ~1;
  throw new Error(`the boot ROM has no routine ${code}`);
}

export class FlashWrite {
  /** With no `data`, it is an erase. */
  constructor(offset, length, data, startNanos) {
    const [unitBytes, unitNanos] = data ? [PAGE_BYTES, PAGE_NANOS] : [SECTOR_BYTES, SECTOR_NANOS];
    const units = Math.ceil(length / unitBytes);
    Object.assign(this, { offset, length, data, startNanos, unitBytes, unitNanos });
    this.endNanos = startNanos + units * unitNanos;
  }

  /** Do what is done by `nanos`. In the sector or page under way, each bit has changed or not, by chance. */
  apply(flash, nanos, random) {
    const progress = nanos >= this.endNanos ? Infinity : (nanos - this.startNanos) / this.unitNanos;
    for (let i = 0; i < this.length; i++) {
      const share = progress - Math.floor(i / this.unitBytes);
      if (share <= 0) break;
      let reached = 255;
      if (share < 1) for (let bit = 0; bit < 8; bit++) if (random() >= share) reached ^= 1 << bit;
      if (this.data) flash[this.offset + i] &= this.data[i] | ~reached;
      else flash[this.offset + i] |= reached;
    }
  }
}
