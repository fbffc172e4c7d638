// Positions on a plain grid, north up. There is no map under them: it would need another host.

import * as format from "../format.js";
import { html, useEffect, useRef, useState } from "../view.js";
import { isField, keyOf } from "./traces.js";

const METRES_A_DEGREE = 111_195;
const TRAIL = 40;
const MAX_NAMED = 60;
const MARGIN = 36;
const LETTER = { width: 7, height: 13 };

export const hasPosition = (row) => Number.isFinite(row.lat) && Number.isFinite(row.lon);

/** `rows` are in time order. Each key is drawn at its last, with a trail of those seen before. */
export function Positions({ rows, ruleKey }) {
  const box = useRef();
  const trails = useRef(new Map());
  const [width, setWidth] = useState(320);
  useEffect(() => {
    const resized = new ResizeObserver(([entry]) => setWidth(entry.contentRect.width));
    resized.observe(box.current);
    return () => resized.disconnect();
  }, []);

  trails.current = extended(trails.current, rows.filter(hasPosition), ruleKey);
  const height = Math.min(width, 420);
  const all = [...trails.current];
  const { place, metresAPixel } = projection(
    all.flatMap(([, trail]) => trail),
    width,
    height,
  );
  const gridMetres = 10 ** Math.ceil(Math.log10(metresAPixel * 14));
  const step = gridMetres / metresAPixel;
  const lines = (length) =>
    Array.from({ length: Math.ceil(length / step) }, (_, i) => (i + 0.5) * step);
  const flag = Object.keys(rows[0]).find(
    (name) => isField(name) && typeof rows[0][name] === "boolean",
  );
  const hasRoom = nameSpace();
  return html`
    <div ref=${box}>
      <svg
        class="positions"
        viewBox="0 0 ${width} ${height}"
        role="img"
        aria-label=${format.count(all.length, "position")}
      >
        <path
          class="grid"
          d=${[...lines(width).map((x) => `M${x} 0v${height}`), ...lines(height).map((y) => `M0 ${y}h${width}`)].join("")}
        />
        ${all.map(([label, trail]) => {
          const row = trail.at(-1);
          const [x, y] = place(row);
          return html`
            <g key=${label} class=${row._stale ? "old" : flag && !row[flag] ? "second" : "first"}>
              <title>
                ${label}: ${row.lat}, ${row.lon} at${" "}
                ${format.time(row.ts)}${row._stale ? ` (stale; ${row._stale_reason})` : ""}
              </title>
              <polyline points=${trail.map(place).join(" ")} />
              <circle cx=${x} cy=${y} r=${all.length > 200 ? 3 : 6} />
              ${
                all.length <= MAX_NAMED &&
                hasRoom(label, x, y) &&
                html`
                  <text x=${x} y=${y - 11}>${label}</text>
                `
              }
            </g>
          `;
        })}
      </svg>
      <p class="row muted key">
        ${
          flag &&
          html`
            <span class="first">${flag}</span>
            <span class="second">not ${flag}</span>
          `
        }
        <span class="old">stale</span>
        North is up; a square is ${format.metres(gridMetres)}.
      </p>
    </div>
  `;
}

/** Gives each name its place unless an earlier one is in the way. */
function nameSpace() {
  const taken = [];
  return (label, x, y) => {
    const half = (label.length * LETTER.width) / 2;
    const isFree = taken.every(
      (other) => Math.abs(other.y - y) > LETTER.height || Math.abs(other.x - x) > other.half + half,
    );
    if (isFree) taken.push({ x, y, half });
    return isFree;
  };
}

function extended(before, rows, key) {
  const trails = new Map();
  for (const row of rows) {
    const label = keyOf(row, key);
    const trail = trails.get(label) ?? before.get(label) ?? [];
    trails.set(label, [...trail.filter((old) => old.ts < row.ts).slice(1 - TRAIL), row]);
  }
  return trails;
}

function projection(rows, width, height) {
  // Longitudes count from the first row's, so that a fleet may straddle the date line.
  const east = (row) => ((row.lon - rows[0].lon + 540) % 360) - 180;
  const range = (of) =>
    rows.reduce(
      ([low, high], row) => [Math.min(low, of(row)), Math.max(high, of(row))],
      [Infinity, -Infinity],
    );
  const [[south, north], [left, right]] = [range((row) => row.lat), range(east)];
  const middle = { lat: (south + north) / 2, east: (left + right) / 2 };
  const narrowing = Math.cos((middle.lat * Math.PI) / 180);
  const room = (pixels) => Math.max(pixels - 2 * MARGIN, 1);
  const degreesAPixel = Math.max(
    ((right - left) * narrowing) / room(width),
    (north - south) / room(height),
    2e-6,
  );
  return {
    metresAPixel: degreesAPixel * METRES_A_DEGREE,
    place: (row) => [
      width / 2 + ((east(row) - middle.east) * narrowing) / degreesAPixel,
      height / 2 - (row.lat - middle.lat) / degreesAPixel,
    ],
  };
}
