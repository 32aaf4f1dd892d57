// Restores the scroll position on Back and Forward. The browser would do so before the page's data
// has loaded, while the page is still too short.

/**
 * Saved scroll positions, by the id that `identifyEntry` stores in each browser history entry.
 * @type {Map<number, number>}
 */
const positions = new Map();
let entry = 0;
/**
 * Where to scroll, until the page has loaded or the user takes over.
 * @type {number | null}
 */
let target = null;

export function watchScroll() {
  history.scrollRestoration = "manual";
  entry = identifyEntry();
  addEventListener("hashchange", () => {
    positions.set(entry, target ?? scrollY);
    entry = identifyEntry();
    target = positions.get(entry) ?? 0;
  });
  for (const input of ["wheel", "pointerdown", "keydown"]) {
    addEventListener(input, () => (target = null), { passive: true });
  }
}

/**
 * Scrolls to the saved position, if one is pending. Call this after each render.
 * @param {boolean} loaded Whether the page has all its data, and so its full height.
 */
export function restoreScroll(loaded) {
  if (target === null) return;
  scrollTo(0, target);
  if (loaded || target === 0) target = null;
}

/** @returns {number} */
function identifyEntry() {
  if (history.state === null) history.replaceState({ id: Math.random() }, "");
  return history.state.id;
}
