// The USB controller and the computer at its other end. rp2040js's own sends a double buffer's halves in the wrong
// order, takes no time over a packet whether or not anyone reads it, and has no start-of-frame interrupt.
import { RPUSBController, USBCDC } from "./library.mjs";

const [SOF_RD, SIE_STATUS, INTE] = [0x48, 0x50, 0x90];
const [SOF, SUSPENDED] = [1 << 17, 1 << 4];
const [AVAILABLE, FULL, LENGTH, DOUBLE] = [1 << 10, 1 << 15, 0x3ff, 1 << 30];
const PACKET_NANOS = 53_000; // a full-speed frame holds 19 bulk packets

export class Usb extends RPUSBController {
  /** `port` has `incoming`, the bytes still to arrive, and `state`: "open", "stalled", "closed" or "unplugged". */
  constructor(chip, port, send) {
    super(chip, "USB");
    Object.assign(this, { port, send, host: null, isEnabled: false, isOpen: false, isSending: false });
    this.readDelayMicroseconds = PACKET_NANOS / 1000;
    this.frame = chip.clock.createAlarm(() => this.startFrame());
    this.sent = chip.clock.createAlarm(() => this.finishSending());
    this.quiet = chip.clock.createAlarm(() => this.suspend());
    this.onUSBEnabled = () => {
      this.isEnabled = true;
      this.update();
    };
  }

  /** Act on `port`. */
  update() {
    const { state, incoming } = this.port;
    if (state === "unplugged") return this.unplug();
    if (!this.host && this.isEnabled) this.plug();
    if (!this.host?.initialized) return;
    if (this.isOpen !== (state !== "closed")) {
      this.isOpen = !this.isOpen;
      USBCDC.prototype.cdcSetControlLineState.call(this.host, this.isOpen ? 3 : 0);
    }
    const { txFIFO, pendingReadSize } = this.host;
    for (const byte of incoming.splice(0, txFIFO.size - txFIFO.itemCount)) txFIFO.push(byte);
    if (pendingReadSize !== null && !txFIFO.empty) {
      this.host.pendingReadSize = null;
      this.host.completeRead(pendingReadSize);
    }
    this.startSending();
  }

  plug() {
    const { onUSBEnabled } = this;
    const host = (this.host = new USBCDC(this));
    const { onEndpointRead } = this;
    this.onUSBEnabled = onUSBEnabled;
    this.onEndpointRead = (endpoint, size) => {
      onEndpointRead(endpoint, size);
      if (endpoint) this.update();
    };
    host.cdcSetControlLineState = () => (host.initialized = true);
    host.onDeviceConnected = () => this.update();
    this.resetDevice();
    this.framesFrom = this.rp2040.clock.nanos + 11e6; // a host sends none until it has reset the bus
  }

  /** A Pico does not sense VBUS, so all that it sees is a bus that has gone quiet. */
  unplug() {
    this.port.incoming.length = 0;
    if (!this.host) return;
    this.countFrames();
    Object.assign(this, { host: null, isOpen: false, onEndpointRead: null, onEndpointWrite: null, onResetReceived: null });
    this.quiet.schedule(3e6);
  }

  suspend() {
    if (this.host) return;
    this.sieStatus |= SUSPENDED;
    this.sieStatusUpdated();
  }

  countFrames() {
    const { nanos } = this.rp2040.clock;
    if (this.host && nanos >= this.framesFrom) this.sofFrameNumber = Math.floor(nanos / 1e6) % 2048;
  }

  startFrame() {
    if (!(this.intEnable & SOF)) return;
    this.frame.schedule(1e6);
    if (!this.host) return;
    this.intRaw |= SOF;
    this.checkInterrupts();
  }

  get controlOffset() {
    return 0x80 + 8 * this.host.inEndpoint;
  }

  startSending() {
    if (this.isSending || !this.host?.initialized || this.port.state !== "open") return;
    const control = this.rp2040.usbDPRAMView.getUint32(this.controlOffset, true);
    if (!(control & AVAILABLE)) return;
    this.isSending = true;
    this.sent.schedule(PACKET_NANOS * ((control >> 16) & AVAILABLE ? 2 : 1));
  }

  finishSending() {
    this.isSending = false;
    if (!this.host?.initialized) return;
    const { usbDPRAM, usbDPRAMView } = this.rp2040;
    const endpoint = this.host.inEndpoint;
    let control = usbDPRAMView.getUint32(this.controlOffset, true);
    for (const half of this.readEndpointControlReg(endpoint, false) & DOUBLE ? [0, 1] : [0]) {
      const bits = control >> (16 * half);
      const start = this.getEndpointBufferOffset(endpoint, false) + 64 * half;
      if (bits & AVAILABLE) this.send(usbDPRAM.subarray(start, start + (bits & LENGTH)));
      control &= ~((AVAILABLE | FULL) << (16 * half));
    }
    usbDPRAMView.setUint32(this.controlOffset, control, true);
    this.indicateBufferReady(endpoint, false);
  }

  DPRAMUpdated(offset, value) {
    if (offset > 0x80 && offset < 0x100 && offset % 8 === 0) this.startSending();
    else super.DPRAMUpdated(offset, value);
  }

  readUint32(offset) {
    if (offset === SOF_RD) {
      this.countFrames();
      this.intRaw &= ~SOF;
      this.checkInterrupts();
    }
    return super.readUint32(offset);
  }

  writeUint32(offset, value) {
    if (offset === SIE_STATUS) this.sieStatus &= ~(this.rawWriteValue & SUSPENDED);
    if (offset === INTE && value & ~this.intEnable & SOF) this.frame.schedule(1e6);
    super.writeUint32(offset, value);
  }
}
