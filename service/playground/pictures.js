// Getting pictures from the user, as data: URIs.

import { element } from "./dom.js";

const SIDE = 105;

function read(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

export function dropZone(text, take) {
  async function receive(files) {
    for (const file of [...files]) await take(await read(file));
    input.value = "";
  }
  const input = element("input", { type: "file", accept: "image/*", multiple: "", onchange: () => receive(input.files) });
  const ondragover = (event) => event.preventDefault();
  const ondrop = (event) => (event.preventDefault(), receive(event.dataTransfer.files));
  return element("label", { class: "drop", ondragover, ondrop }, input, text);
}

// A white square with a thin black pen, like the drawings that `omniglot` learned from.
export function sheet(attributes = {}) {
  const canvas = element("canvas", { width: SIDE, height: SIDE, ...attributes });
  const pen = canvas.getContext("2d");
  Object.assign(pen, { fillStyle: "white", lineWidth: 3, lineCap: "round", lineJoin: "round" });
  pen.fillRect(0, 0, SIDE, SIDE);
  return [canvas, pen];
}

// Draws with a pointer, or with the arrow keys while Shift is held.
export function drawingPad() {
  let at = [SIDE / 2, SIDE / 2];
  let blank = true;
  function move(to, draws) {
    if (draws) {
      pen.stroke(new Path2D(`M${at} L${to}`));
      blank = false;
    }
    at = to;
  }
  const place = (event) => [event.offsetX, event.offsetY].map((n) => (n * SIDE) / canvas.clientWidth);
  const [canvas, pen] = sheet({
    tabindex: 0,
    "aria-label": "Drawing pad. Arrow keys move the pen, and draw while Shift is held.",
    onpointerdown: (event) => move(place(event), false),
    onpointermove: (event) => move(place(event), event.buttons),
    onkeydown(event) {
      const step = { ArrowLeft: [-6, 0], ArrowRight: [6, 0], ArrowUp: [0, -6], ArrowDown: [0, 6] }[event.key];
      if (!step) return;
      event.preventDefault();
      move(at.map((n, axis) => Math.min(SIDE, Math.max(0, n + step[axis]))), event.shiftKey);
    },
  });
  function clear() {
    pen.fillRect(0, 0, SIDE, SIDE);
    [at, blank] = [[SIDE / 2, SIDE / 2], true];
  }
  function take() {
    if (blank) throw new Error("Draw something on the pad first.");
    const picture = canvas.toDataURL();
    clear();
    return picture;
  }
  return { canvas, clear, take };
}
