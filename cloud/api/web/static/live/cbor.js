// Reads the plain CBOR that devices write: definite lengths and no tags.

const MAX_DEPTH = 64;
const SIMPLE = { 20: false, 21: true, 22: null };
const utf8 = new TextDecoder("utf-8", { fatal: true });

/** Maps become Maps. Throws if the bytes are not exactly one value. */
export function decode(bytes) {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  let at = 0;

  function take(length) {
    if (length > bytes.length - at) throw new RangeError("data is cut short");
    return bytes.subarray(at, (at += length));
  }

  function read(depth) {
    const [first] = take(1);
    const [major, minor, start] = [first >> 5, first & 31, at];
    if (minor > 27 || major === 6 || depth > MAX_DEPTH) throw new RangeError("not plain data");
    const n = minor < 24 ? minor : take(1 << (minor - 24)).reduce((sum, b) => sum * 256 + b, 0);
    if (major < 2) return major ? -1 - n : n;
    if (major < 4) return major === 2 ? take(n) : utf8.decode(take(n));
    if (major === 7) {
      if (minor < 25) return SIMPLE[n];
      return minor === 25 ? half(n) : view[minor === 26 ? "getFloat32" : "getFloat64"](start);
    }
    const item = () => read(depth + 1);
    const items = [];
    while (items.length < n) items.push(major === 4 ? item() : [item(), item()]);
    return major === 4 ? items : new Map(items);
  }

  const value = read(0);
  if (at !== bytes.length) throw new RangeError("bytes follow the data");
  return value;
}

function half(bits) {
  const [exponent, fraction] = [(bits >> 10) & 31, bits & 1023];
  if (exponent === 31) return NaN;
  const size = exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24;
  return bits >> 15 ? -size : size;
}
