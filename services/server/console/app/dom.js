/**
 * Elements from descriptions. Strings only ever become text nodes or attribute values, and an update changes
 * only what differs, so that focus, selection and typing survive it.
 */

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Node, Tag>} */
const described = new WeakMap();

/**
 * @param {string} selector a tag name and its classes: `div.card.wide`
 * @param {Props} props attributes, and listeners such as `onclick`
 * @param {Content[]} content
 * @returns {Tag}
 */
export function h(selector, props = {}, ...content) {
  const [name, ...classes] = selector.split(".");
  const allClasses = [...classes, props.class].filter(Boolean).join(" ");
  return { name, props: { ...props, class: allClasses || null }, children: flatten(content) };
}

/**
 * Makes the children of `parent` match `content`.
 * @param {Element} parent
 * @param {Content} content
 */
export function render(parent, content) {
  const children = flatten(content);
  let node = parent.firstChild;
  for (const child of children) {
    const next = node?.nextSibling ?? null;
    const kept = node && matches(node, child) ? node : create(parent, child);
    if (kept !== node) node ? node.replaceWith(kept) : parent.append(kept);
    if (typeof child !== "string") update(/** @type {HTMLElement} */ (kept), child);
    else if (kept.nodeValue !== child) kept.nodeValue = child;
    node = next;
  }
  while (parent.childNodes.length > children.length) parent.lastChild?.remove();
}

/**
 * What is left out keeps its place as empty text, so that its siblings keep their elements.
 * @param {Content} content
 * @returns {(Tag | string)[]}
 */
function flatten(content) {
  if (Array.isArray(content)) return content.flatMap(flatten);
  if (content == null || content === false) return [""];
  return [typeof content === "number" ? String(content) : content];
}

/** @param {Node} node @param {Tag | string} child */
function matches(node, child) {
  if (typeof child === "string") return node instanceof Text;
  const before = described.get(node);
  return before?.name === child.name && before.props.key === child.props.key;
}

/** @param {Element} parent @param {Tag | string} child */
function create(parent, child) {
  if (typeof child === "string") return new Text();
  const drawn = child.name === "svg" || parent.namespaceURI === SVG;
  return drawn ? document.createElementNS(SVG, child.name) : document.createElement(child.name);
}

/** @param {HTMLElement} element @param {Tag} tag */
function update(element, tag) {
  const before = described.get(element)?.props ?? {};
  const { props } = tag;
  described.set(element, tag);
  if (!props.manage) render(element, tag.children);
  for (const name of Object.keys({ ...before, ...props })) {
    const value = props[name];
    if (value === before[name] || name === "key" || name === "manage") continue;
    if (name === "style")
      Object.entries(props.style ?? {}).forEach((rule) => element.style.setProperty(...rule));
    else if (name.startsWith("on") || name === "value") Reflect.set(element, name, value ?? "");
    else if (value == null || (value === false && !name.startsWith("aria-"))) element.removeAttribute(name);
    else element.setAttribute(name, String(value));
  }
  props.manage?.(element);
}

/**
 * A listener that is given its control's value.
 * @param {(value: string) => void} use
 */
export function withValue(use) {
  return (/** @type {Event} */ event) => use(/** @type {HTMLInputElement} */ (event.target).value);
}

/**
 * A listener that is given its form's fields, in place of sending them.
 * @param {(fields: Record<string, string>) => void} use
 */
export function withFields(use) {
  return (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    const fields = new FormData(/** @type {HTMLFormElement} */ (event.target));
    use(/** @type {Record<string, string>} */ (Object.fromEntries(fields)));
  };
}
