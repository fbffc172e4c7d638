// What is wired to the chip's pins and I2C buses.
import { GPIOPinState, I2CMode } from "./library.mjs";

/** A pin reads as what the chip drives, else as what `levels` has, else as its pull. Gives a function to call when `levels` changes. */
export function wirePins(chip, levels, tell) {
  const settle = (pin) => {
    const level = pin.outputEnable ? pin.outputValue : !!(levels[pin.index] ?? pin.value === GPIOPinState.InputPullUp);
    if (level !== pin.rawInputValue) pin.setInputValue(level);
  };
  for (const pin of chip.gpio) {
    let told = null;
    settle(pin);
    pin.addListener(() => {
      const driven = pin.outputEnable ? pin.outputValue : null;
      if (driven !== told) tell(pin.index, (told = driven));
      settle(pin);
    });
  }
  return (index) => settle(chip.gpio[index]);
}

/** `ask(bus, address, what, byte)` is the device. Each byte takes nine periods of the bus's clock. */
export function wireI2c(chip, ask) {
  chip.i2c.forEach((i2c, bus) => {
    let address = null;
    let finish;
    const alarm = chip.clock.createAlarm(() => finish());
    const later = (action) => {
      finish = action;
      alarm.schedule((9e9 * (i2c.sclLowPeriod + i2c.sclHighPeriod)) / chip.clkSys);
    };
    i2c.onConnect = (to, mode) => {
      address = to;
      later(() => i2c.completeConnect(ask(bus, address, mode === I2CMode.Read ? "start_read" : "start_write")));
    };
    i2c.onWriteByte = (byte) => later(() => i2c.completeWrite(ask(bus, address, "write", byte)));
    i2c.onReadByte = () => later(() => i2c.completeRead(ask(bus, address, "read")));
  });
}

/** Each gives a function from the time in nanoseconds to 12 bits. */
export const SIGNALS = {
  sine: (mean, amplitude, hz) => (nanos) => mean + amplitude * Math.sin((2 * Math.PI * hz * nanos) / 1e9),

  /** Round and round: at `rate` from now, or with no rate, one for each conversion. */
  samples(values, rate, startNanos) {
    let next = 0;
    return (nanos) => values[(rate ? Math.floor(((nanos - startNanos) * rate) / 1e9) : next++) % values.length];
  },

  /** `fetch(index)` gives the values from that index on. */
  fetched(rate, fetch) {
    let [first, values] = [0, []];
    return (nanos) => {
      const index = Math.floor((nanos * rate) / 1e9);
      if (index >= first + values.length) [first, values] = [index, fetch(index)];
      return values[index - first];
    };
  },
};
