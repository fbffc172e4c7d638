// Keeps answers current while the page can be seen, and knows when they are not.

import { useApp, useEffect, useLayoutEffect, useState } from "./view.js";

const TIMEOUT_MS = 5000;

export function useVisible() {
  const [visible, setVisible] = useState(!document.hidden);
  useEffect(() => {
    const update = () => setVisible(!document.hidden);
    document.addEventListener("visibilitychange", update);
    update();
    return () => document.removeEventListener("visibilitychange", update);
  }, []);
  return visible;
}

/**
 * Runs `step(isWanted)` now and then every `everyMs`, one at a time; sooner if it returns true.
 * Returns the function that stops it.
 */
export function repeat(everyMs, step) {
  let wanted = true;
  let timer;
  const run = async () => {
    const started = performance.now();
    const hasMore = await step(() => wanted);
    const waitMs = hasMore ? 0 : Math.max(everyMs / 4, started + everyMs - performance.now());
    if (wanted) timer = setTimeout(run, waitMs);
  };
  run();
  return () => {
    wanted = false;
    clearTimeout(timer);
  };
}

/** {data, error, stale, refresh, replace}. After a failure or a sleep the old data stays, as stale. */
export function usePollWith(api, route, everyMs, timeoutMs = TIMEOUT_MS) {
  const [answer, setAnswer] = useState({});
  const [turn, setTurn] = useState(0);
  const visible = useVisible();
  useLayoutEffect(() => {
    if (!visible) return setAnswer((old) => ({ ...old, stale: true }));
    if (!route) return undefined;
    return repeat(everyMs, async (isWanted) => {
      try {
        const data = await api.get(route, timeoutMs);
        if (isWanted()) setAnswer({ route, data, at: Date.now() });
      } catch (error) {
        const isKept = (old) => old.route === route && error.status !== 404;
        if (isWanted())
          setAnswer((old) => ({ ...(isKept(old) && old), route, error, stale: true }));
      }
    });
  }, [api, route, everyMs, visible, turn]);
  const refresh = () => setTurn((n) => n + 1);
  // For a change that answers with the new data. Starting again drops an older answer on its way.
  const replace = (data) => {
    setAnswer({ route, data, at: Date.now() });
    refresh();
  };
  return { ...(answer.route === route && answer), refresh, replace };
}

export function usePoll(route, everyMs = 1000, timeoutMs) {
  return usePollWith(useApp().api, route, everyMs, timeoutMs);
}
