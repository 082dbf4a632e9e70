// The editors of a support set. Each gives its `view` and the `support` that it holds.

import { button, element, note, row } from "./dom.js";
import { drawingPad, dropZone } from "./pictures.js";
import { plot } from "./plot.js";

function textInputs(inputs) {
  const field = element("textarea", { rows: 3, "aria-label": "Examples", placeholder: "One example a line" }, inputs.join("\n"));
  const read = () => field.value.split("\n").filter((line) => line.trim()).map((text) => ({ text }));
  return { view: field, read };
}

function pictureInputs(inputs, pad) {
  const shelf = row();
  function add(src) {
    const thumb = button(element("img", { src, alt: "Remove this example" }), () => thumb.remove(), { class: "thumb", title: "Remove" });
    adder.before(thumb);
  }
  const adder = pad ? button("Add the drawing", () => add(pad.take())) : dropZone("Drop or choose pictures", add);
  shelf.append(adder);
  inputs.forEach((src) => add(src));
  return { view: shelf, read: () => [...shelf.querySelectorAll("img")].map(({ src }) => ({ image: src })) };
}

function classEditor(mode, classes = [{}, {}]) {
  const pad = mode === "drawing" && drawingPad();
  const readers = new Set();
  function add({ label = "", inputs = [] }) {
    const name = element("input", { class: "name", value: label, "aria-label": "Class name", placeholder: "Class name" });
    const own = mode === "text" ? textInputs(inputs) : pictureInputs(inputs, pad);
    function read() {
      if (own.read().length && !name.value.trim()) throw new Error("Give every class a name.");
      return own.read().map((input) => ({ ...input, label: name.value.trim() }));
    }
    const remove = button("Remove", () => (readers.delete(read), box.remove(), more.firstChild.focus()), { class: "quiet" });
    const box = element("div", { class: "class" }, row(name, remove), own.view);
    readers.add(read);
    more.before(box);
    return name;
  }
  const more = row(button("Add a class", () => add({}).focus()));
  const view = new DocumentFragment();
  if (pad) view.append(note("Draw a character, then add it to its class."), row(pad.canvas, button("Clear", pad.clear)));
  view.append(more);
  classes.forEach(add);
  function support() {
    const examples = [...readers].flatMap((read) => read());
    if (new Set(examples.map(({ label }) => label)).size < 2) {
      throw new Error("Give at least two classes an example each, or load an example.");
    }
    return examples;
  }
  return { view, support };
}

function curveEditor(points = []) {
  const frame = element("div");
  function show(next) {
    points = next;
    frame.replaceChildren(plot(points, { onpoint: (point) => show([...points, point]) }));
  }
  show(points);
  const fields = ["x", "y"].map((name) => element("input", { type: "number", step: "any", required: "", placeholder: name, "aria-label": name }));
  const onsubmit = () => show([...points, fields.map((field) => field.valueAsNumber)]);
  const form = element("form", { class: "row", onsubmit }, ...fields, element("button", {}, "Add"), button("Undo", () => show(points.slice(0, -1))));
  const view = new DocumentFragment();
  view.append(note("Click to place points."), frame, form);
  function support() {
    if (!points.length) throw new Error("Place a few points first, or load an example.");
    return points.map(([x, target]) => ({ features: [x], target }));
  }
  return { view, support };
}

export function editor(mode, sample = {}) {
  return mode === "curve" ? curveEditor(sample.points) : classEditor(mode, sample.classes);
}
