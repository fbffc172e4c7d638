// The view library, and the context that every page reads.

import htm from "./vendor/htm.js";
import { createContext, h } from "./vendor/preact.js";
import { useContext } from "./vendor/preact-hooks.js";

export { render } from "./vendor/preact.js";
export * from "./vendor/preact-hooks.js";

export const html = htm.bind(h);

/** {api, me, can(role), now(), outline, alarms, status, signOut} */
export const App = createContext(null);
export const useApp = () => useContext(App);

/** True around whatever was drawn from an answer that may no longer hold. */
export const Stale = createContext(false);
export const useStale = () => useContext(Stale);
