// Building elements. Strings become text nodes, so users' text is never read as markup.

const SVG = new Set(["svg", "line", "text", "circle", "polygon", "polyline"]);

export const byId = (id) => document.getElementById(id);
export const percent = (share) => `${Math.round(100 * share)}%`;
export const note = (text, kind = "faint") => element("p", { class: kind }, text);

export function element(tag, attributes = {}, ...children) {
  const made = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made.addEventListener(name.slice(2), guarded(value));
    else made.setAttribute(name, value);
  }
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

export function button(text, onclick, attributes = {}) {
  return element("button", { type: "button", onclick, ...attributes }, text);
}

export const row = (...children) => element("div", { class: "row" }, ...children);

// An event handler whose failure is shown, and whose button ignores clicks while it works.
export function guarded(handler) {
  return async (event) => {
    const pressed = event?.submitter ?? (event?.type === "click" && event.target.closest("button"));
    if (event?.type === "submit") event.preventDefault();
    if (pressed?.ariaDisabled) return;
    if (pressed) Object.assign(pressed, { ariaDisabled: "true" });
    if (pressed) byId("problem").hidden = true;
    try {
      await handler(event);
    } catch (error) {
      Object.assign(byId("problem"), { textContent: error.message, hidden: false });
    } finally {
      if (pressed) pressed.ariaDisabled = null;
    }
  };
}
