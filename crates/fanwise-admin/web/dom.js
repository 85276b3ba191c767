// Builds and updates the page. Strings only ever become text nodes, so no message can become markup.

const SVG_TAGS = new Set(["svg", "path"]);
const HANDLERS = ["onclick", "ontoggle"];

const present = (children) => children.flat(Infinity).filter((it) => it || it === 0);
const keyOf = (node) => node.dataset?.key;

/** An element from a tag with optional classes, as in `h("a.card", { href }, "text")`. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (name === "class") classes.push(value);
    else if ((value ?? false) !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.classList.add(...classes.filter(Boolean));
  element.append(...present(children));
  return element;
}

/**
 * Makes an element's content equal `children`, and keeps focus, selection and open details as they are.
 * A child with a `data-key` stays the same node wherever it moves, so what is open or pressed is never another item.
 */
export function update(parent, ...children) {
  const fresh = present(children).map((it) => (it instanceof Node ? it : document.createTextNode(it)));
  const old = [...parent.childNodes];
  const keyed = new Map(old.filter(keyOf).map((it) => [keyOf(it), it]));
  const plain = old.filter((it) => !keyOf(it)).values();
  const nodes = fresh.map((it) => patch(keyOf(it) ? keyed.get(keyOf(it)) : plain.next().value, it));
  const kept = new Set(nodes);
  old.filter((it) => !kept.has(it)).forEach((it) => it.remove());
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** Gives the node to show: `old`, made like `fresh`, if that can be done. */
function patch(old, fresh) {
  if (old?.nodeName !== fresh.nodeName) return fresh;
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  // Details may be laid out only when they are opened.
  if (old.open) fresh.ontoggle?.({ target: fresh });
  update(old, ...fresh.childNodes);
  return old;
}
