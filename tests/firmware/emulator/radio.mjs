// The stand-in for a Pico W's radio and lwIP, behind the registers of picow/radio.h. It has the sizes of the port's
// lwipopts.h and Nagle's rule. It takes none of the core's cycles, and loses no packet unless the air is `stalled`.
import { BasePeripheral } from "./library.mjs";

const CALLS = [
  "acknowledge", "join", "leave", "status", "setPin", "lookUp",
  "open", "connect", "state", "room", "write", "unread", "read", "noDelay", "close",
];
const [NEW, CONNECTING, CONNECTED, PEER_CLOSED] = [0, 1, 2, 3];
const [EBADF, ENOMEM, ECONNABORTED, ECONNRESET, ENOTCONN, EHOSTUNREACH, EALREADY] = [9, 12, 103, 104, 107, 113, 114];
const [DOWN, JOINING, UP, NO_NETWORK, BAD_KEY] = [0, 1, 3, -2, -3];
const [IRQ, MOST_SOCKETS] = [6, 5];
const [SEGMENT_BYTES, SEND_BYTES, POOL_BYTES, POOL_SEGMENTS, HEADER_BYTES] = [800, 6400, 8000, 32, 100];
const [CONNECT_PATIENCE_MS, LOOK_UP_PATIENCE_MS] = [18_500, 7000];

const total = (segments, field) => segments.reduce((sum, segment) => sum + segment[field], 0);

export class Radio extends BasePeripheral {
  /** `air` is described in network.py, and `air.handles` counts sockets across boots. */
  constructor(chip, air, tell) {
    super(chip, "radio");
    Object.assign(this, { air, tell, sockets: new Map(), link: DOWN, wanted: null, values: [0, 0, 0, 0], freeNanos: 0 });
    this.joined = chip.clock.createAlarm(() => this.finishJoining());
  }

  readUint32() {
    return this.values[0] >>> 0;
  }

  writeUint32(offset, value) {
    const { values } = this;
    values[offset / 4] = value >>> 0;
    if (offset) return;
    const call = CALLS[value];
    const socket = value > CALLS.indexOf("open") ? this.sockets.get(values[1]) : values[1];
    values[0] = socket === undefined ? this.withoutSocket(call) : (this[call](socket, values[2], values[3]) ?? 0);
  }

  withoutSocket(call) {
    return ["state", "connect", "write"].includes(call) ? -EBADF : 0;
  }

  text(address) {
    const bytes = [];
    for (let byte; (byte = this.rp2040.readUint8(address++)); ) bytes.push(byte);
    return Buffer.from(bytes).toString();
  }

  later(ms, action) {
    this.rp2040.clock.createAlarm(action).schedule(ms * 1e6);
  }

  wake() {
    this.rp2040.setInterrupt(IRQ, true);
  }

  acknowledge() {
    this.rp2040.setInterrupt(IRQ, false);
  }

  setPin(pin, level) {
    this.tell("pin", pin ? `WL_GPIO${pin}` : "LED", !!level);
  }

  // Wi-Fi

  join(ssid, key) {
    this.wanted = [this.text(ssid), this.text(key)];
    this.link = JOINING;
    this.joined.schedule(this.air.join_ms * 1e6);
  }

  finishJoining() {
    const { air, wanted } = this;
    this.link = !air.in_range || wanted[0] !== air.ssid ? NO_NETWORK : wanted[1] === air.password ? UP : BAD_KEY;
    this.update();
  }

  leave() {
    this.joined.cancel();
    this.link = DOWN;
  }

  status() {
    return this.link;
  }

  get isClear() {
    return this.link === UP && !this.air.stalled;
  }

  /** Act on `air`. */
  update() {
    if (this.link === UP && !this.air.in_range) this.link = DOWN;
    for (const socket of this.sockets.values()) {
      this.transmit(socket);
      this.hear(socket);
    }
  }

  lookUp() {
    return this.isClear && this.air.has_dns ? Math.ceil(2 * this.air.latency_ms) + 1 : -LOOK_UP_PATIENCE_MS;
  }

  // The board's end of a connection

  open() {
    if (this.sockets.size >= MOST_SOCKETS) return -ENOMEM;
    const handle = ++this.air.handles;
    this.sockets.set(handle, { handle, state: NEW, hasNagle: true, unsent: [], unacked: [], held: [], received: [] });
    return handle;
  }

  connect(socket, host, port) {
    if (socket.state !== NEW) return -EALREADY;
    if (this.link !== UP) return -EHOSTUNREACH;
    const address = [this.text(host), port];
    if (this.isClear) this.later(this.air.latency_ms, () => this.tell("connect", socket.handle, ...address));
    this.later(CONNECT_PATIENCE_MS, () => socket.state === CONNECTING && this.fail(socket, ECONNABORTED));
    return (socket.state = CONNECTING);
  }

  fail(socket, errno) {
    Object.assign(socket, { state: -errno, unsent: [], unacked: [], received: [] });
    this.wake();
  }

  state(socket) {
    return socket.state;
  }

  noDelay(socket, whether) {
    socket.hasNagle = !whether;
  }

  room(socket) {
    if (socket.state < 0 || socket.state === CONNECTING) return 0;
    return SEND_BYTES - total(socket.unsent, "length") - total(socket.unacked, "length");
  }

  write(socket, address, count) {
    if (socket.state < CONNECTED) return socket.state < 0 ? socket.state : -ENOTCONN;
    const last = socket.unsent.at(-1);
    const joining = last ? Math.min(count, SEGMENT_BYTES - last.length) : 0;
    const segments = [...this.sockets.values()].flatMap(({ unsent, unacked }) => [...unsent, ...unacked]);
    const wanted = segments.length + Math.ceil((count - joining) / SEGMENT_BYTES);
    if (wanted > POOL_SEGMENTS || total(segments, "length") + count + wanted * HEADER_BYTES > POOL_BYTES) {
      this.air.waits_for_memory++;
      return this.link === UP ? -ENOMEM : -EHOSTUNREACH;
    }
    const bytes = Array.from({ length: count }, (_, i) => this.rp2040.readUint8(address + i));
    last?.push(...bytes.splice(0, joining));
    while (bytes.length) socket.unsent.push(bytes.splice(0, SEGMENT_BYTES));
    this.transmit(socket);
    return this.link === UP ? count : -EHOSTUNREACH;
  }

  /** Milliseconds until `count` more bytes have crossed. */
  crossing(count) {
    const { nanos } = this.rp2040.clock;
    this.freeNanos = Math.max(this.freeNanos, nanos) + (1e9 * count) / this.air.bytes_per_s + 1;
    return (this.freeNanos - nanos) / 1e6 + this.air.latency_ms;
  }

  transmit(socket) {
    const { unsent, unacked } = socket;
    while (unsent.length && !(socket.hasNagle && unacked.length && unsent[0].length < SEGMENT_BYTES))
      unacked.push(unsent.shift());
    for (const segment of this.isClear ? unacked : []) {
      if (segment.hasLeft) continue;
      segment.hasLeft = true;
      const ms = this.crossing(segment.length);
      this.later(ms, () => this.tell("data", socket.handle, Buffer.from(segment).toString("base64")));
      this.later(ms + this.air.latency_ms, () => {
        socket.unacked.shift();
        this.transmit(socket);
        this.wake();
      });
    }
  }

  unread(socket) {
    return socket.received.length;
  }

  read(socket, address, count) {
    const bytes = socket.received.splice(0, Math.min(count, SEGMENT_BYTES));
    bytes.forEach((byte, i) => this.rp2040.writeUint8(address + i, byte));
    return bytes.length;
  }

  close(socket) {
    socket.hasNagle = false;
    this.transmit(socket);
    if (this.isClear) this.later(this.crossing(0), () => this.tell("close", socket.handle));
    this.sockets.delete(socket.handle);
  }

  // The other end

  /** `what` is "accept", "data", "close" or "reset". */
  answer(handle, what, bytes = []) {
    const socket = this.sockets.get(handle);
    if (!socket) return;
    do socket.held.push([what, bytes.slice(0, SEGMENT_BYTES)]);
    while ((bytes = bytes.slice(SEGMENT_BYTES)).length);
    this.hear(socket);
  }

  hear(socket) {
    for (const [what, bytes] of this.isClear ? socket.held.splice(0) : [])
      this.later(this.crossing(bytes.length), () => {
        if (socket.state < 0) return;
        if (what === "reset") return this.fail(socket, ECONNRESET);
        if (what === "data") socket.received.push(...bytes);
        else socket.state = what === "accept" ? CONNECTED : PEER_CLOSED;
        this.wake();
      });
  }
}
