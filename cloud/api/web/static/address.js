// Where in the app the reader is: the part of the address after `#`.

import { useEffect, useState } from "./view.js";

/** link("devices", name) is "#/devices/NAME". */
export const link = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

export function go(...parts) {
  location.hash = link(...parts);
}

/** The address of the app itself, for codes that other devices scan. */
export const appAddress = () => location.origin + location.pathname;

export function parts(hash) {
  try {
    return hash.startsWith("#/") ? hash.slice(2).split("/").map(decodeURIComponent) : [""];
  } catch {
    return ["unreadable"];
  }
}

export function useHash() {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const update = () => setHash(location.hash);
    addEventListener("hashchange", update);
    update();
    return () => removeEventListener("hashchange", update);
  }, []);
  return hash;
}
