// Views describe the page with `h`, and `render` changes only what differs from the last
// description, so focus, selection and scroll survive a refresh. A string only ever becomes a text
// node: nothing here parses markup.

/** @typedef {View | string | number | false | null | undefined | Child[]} Child */
/** @typedef {Partial<GlobalEventHandlers> & Record<string, unknown>} Attributes */
/** @typedef {{ view: View | string, node: ChildNode }} Drawn */

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Element, Map<string, Drawn>>} */
const drawnIn = new WeakMap();

export class View {
  /** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
  constructor(tag, attributes, children) {
    this.tag = tag;
    this.attributes = attributes;
    this.children = children;
  }
}

/**
 * `h("a.button", { href }, "Open")`. The attribute `key` identifies an item of a list.
 * @param {string} selector
 * @param {Attributes | Child} [first]
 * @param {Child[]} rest
 */
export function h(selector, first, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const [attributes, children] = isAttributes(first) ? [first, rest] : [{}, [first, ...rest]];
  const names = [...classes, attributes.class].filter(Boolean).join(" ");
  return new View(tag, { ...attributes, class: names || null }, children);
}

/** @param {Element} parent @param {Child} children */
export function render(parent, children) {
  const before = drawnIn.get(parent) ?? new Map();
  /** @type {Map<string, Drawn>} */
  const after = new Map();
  for (const [key, view] of identify(children, "")) {
    after.set(key, { view, node: update(parent, before.get(key), view) });
  }
  for (const [key, { node }] of before) {
    if (!after.has(key)) node.remove();
  }
  drawnIn.set(parent, after);

  let next = parent.firstChild;
  for (const { node } of after.values()) {
    // Moving a node would take its focus away, so the others move around it.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * Yields each child with an identity: its key, or else its position. Absent children still take up
 * a position, so one that comes and goes does not disturb its siblings.
 * @param {Child} child
 * @param {string} list
 * @param {number} [place]
 * @returns {Generator<[string, View | string]>}
 */
function* identify(child, list, place = 0) {
  if (Array.isArray(child)) {
    for (const [index, item] of child.entries()) yield* identify(item, `${list}${place}.`, index);
  } else if (child instanceof View) {
    yield [`${list}${child.tag}:${child.attributes.key ?? place}`, child];
  } else if (child || child === 0) {
    yield [`${list}${place}`, String(child)];
  }
}

/** @param {Element} parent @param {Drawn | undefined} drawn @param {View | string} view */
function update(parent, drawn, view) {
  if (typeof view === "string") {
    const node = drawn?.node ?? document.createTextNode(view);
    if (node.nodeValue !== view) node.nodeValue = view;
    return node;
  }
  const element = drawn?.node instanceof Element ? drawn.node : create(parent, view.tag);
  const before = drawn?.view instanceof View ? drawn.view.attributes : {};
  for (const name of Object.keys({ ...before, ...view.attributes })) {
    // Set `open` only on the first render, so that a refresh does not undo the user's toggle.
    if (name === "key" || (name === "open" && drawn)) continue;
    if (view.attributes[name] !== before[name]) set(element, name, view.attributes[name]);
  }
  render(element, view.children);
  return element;
}

/** @param {Element} parent @param {string} tag */
function create(parent, tag) {
  const isSvg = tag === "svg" || parent instanceof SVGElement;
  return isSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

/** @param {Element} element @param {string} name @param {unknown} value */
function set(element, name, value) {
  if (name.startsWith("on") || name === "value") Object.assign(element, { [name]: value ?? null });
  else if (value === false || value === null || value === undefined) element.removeAttribute(name);
  else element.setAttribute(name, String(value));
}

/** @param {Attributes | Child} value @returns {value is Attributes} */
function isAttributes(value) {
  return value?.constructor === Object;
}
