// Keeps a click from landing on a button that the user did not aim at. The page changes by itself
// and after each action, and a second click often follows the first by habit.

const REACTION_MS = 1200;
// A pointer that has moved less than this counts as not having moved.
const TREMOR_PX = 12;
const COLUMN_PX = 120;
const ROW = "tr, li, .stack > section.card";

/** @typedef {{ x: number, y: number }} Point */

/** @type {Point | null} */
let pointer = null;
/**
 * The last click on a row's button.
 * @type {(Point & { row: Element }) | null}
 */
let lastClick = null;
/**
 * How many reasons each button has to be disabled.
 * @type {WeakMap<Element, number>}
 */
const holds = new WeakMap();

export function watchPointer() {
  addEventListener("pointerdown", track);
  addEventListener("pointermove", (event) => {
    track(event);
    // Gaps stay while the user works down a column of buttons.
    if (lastClick && Math.abs(event.x - lastClick.x) > COLUMN_PX) closeGaps();
  });
  // `pointercancel` fires when a touch turns into a scroll.
  addEventListener("pointercancel", closeGaps);
  addEventListener("hashchange", closeGaps);
  addEventListener("click", filterClick, { capture: true });
}

/**
 * Runs `change`, which updates the page. If that brings another row's button to where the user has
 * just clicked, the row is pushed down past the pointer. Any other button that lands under the
 * pointer is disabled for `REACTION_MS`, so that the user has time to notice.
 * @param {() => void} change
 */
export function withClickGuard(change) {
  const before = buttonUnderPointer();
  const meant = meaning(before);
  const arrival = () => {
    const button = buttonUnderPointer();
    return button !== before || meaning(button) !== meant ? button : null;
  };
  change();
  const row = arrival()?.closest(ROW);
  if (row instanceof HTMLElement && isRestingAfterClick() && row !== lastClick?.row) openGap(row);
  const button = arrival();
  if (button) disableUntil(button, new Promise((resolve) => setTimeout(resolve, REACTION_MS)));
}

/**
 * Disables a button until `end` settles. Uses `aria-disabled`, as `disabled` would drop the focus.
 * @param {Element} button
 * @param {Promise<unknown>} end
 */
export async function disableUntil(button, end) {
  /** @param {number} step */
  const hold = (step) => {
    const count = (holds.get(button) ?? 0) + step;
    holds.set(button, count);
    button.ariaDisabled = count > 0 ? "true" : null;
  };
  hold(1);
  await end.finally(() => hold(-1));
}

/** @param {MouseEvent} event */
function track({ x, y }) {
  pointer = { x, y };
}

/** @param {MouseEvent} event */
function filterClick(event) {
  const button = event.target instanceof Element ? event.target.closest("button.button") : null;
  if (button?.ariaDisabled) {
    event.preventDefault();
    event.stopPropagation();
    return;
  }
  const row = button?.closest(ROW);
  // A key that presses a button makes a click with a count of 0.
  if (!row || event.detail === 0) return;
  lastClick = { x: event.x, y: event.y, row };
  // Keep the page's height: if it shrank while scrolled to its end, the rows above would slide
  // down.
  document.body.style.minHeight = `${document.body.offsetHeight}px`;
}

const buttonUnderPointer = () =>
  (pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest("button.button")) ?? null;

/**
 * A button's label without counts, to detect that its action changed, as from Pause to Resume.
 * @param {Element | null} button
 */
const meaning = (button) => button?.textContent?.replace(/[\d,]/g, "");

const isRestingAfterClick = () =>
  pointer && lastClick && Math.hypot(pointer.x - lastClick.x, pointer.y - lastClick.y) < TREMOR_PX;

/** @param {HTMLElement} row */
function openGap(row) {
  const gap = Number(row.dataset.gap ?? 0) + row.offsetHeight;
  row.dataset.gap = String(gap);
  row.style.setProperty("--gap", `${gap}px`);
}

function closeGaps() {
  lastClick = null;
  withClickGuard(() => {
    document.body.style.minHeight = "";
    for (const row of document.querySelectorAll("[data-gap]")) row.removeAttribute("data-gap");
  });
}
