// A ready example for each kind of input, with a query to try.

import { sheet } from "./pictures.js";

function drawn(path, turn, colour) {
  const [canvas, pen] = sheet();
  pen.translate(52 + 9 * turn, 52);
  pen.rotate(turn / 2);
  pen.fillStyle = colour;
  pen[colour ? "fill" : "stroke"](new Path2D(path));
  return canvas.toDataURL();
}

function classes(paths, colours) {
  const turns = [-0.3, 0, 0.3];
  const entries = Object.entries(paths);
  return {
    classes: entries.map(([label, path]) => ({ label, inputs: turns.map((turn, n) => drawn(path, turn, colours[n])) })),
    query: drawn(entries[0][1], 0.45, colours[3]),
  };
}

export const SAMPLES = {
  text: () => ({
    classes: [
      { label: "billing", inputs: ["I was charged twice", "Please refund my payment", "The invoice total is wrong"] },
      { label: "delivery", inputs: ["My parcel never came", "Where is my package?", "The courier lost my order"] },
      { label: "login", inputs: ["I forgot my password", "My account is locked", "I can't sign in"] },
    ],
    query: "My order still hasn't arrived",
  }),
  picture: () => classes({
    heart: "M0 36 C-62 -6 -24 -48 0 -16 C24 -48 62 -6 0 36",
    star: "M0 -40 L24 32 L-38 -12 L38 -12 L-24 32 Z",
    moon: "M14 -36 A38 38 0 1 0 14 36 A44 44 0 0 1 14 -36",
  }, ["crimson", "teal", "orange", "purple"]),
  drawing: () => classes({
    zigzag: "M-28 -28 L28 -28 L-28 28 L28 28",
    fork: "M-24 -32 L0 0 L24 -32 M0 0 L0 34",
    loop: "M0 -30 A26 30 0 1 0 1 -30",
  }, []),
  curve: () => ({ points: [-4.4, -3.2, -1.9, -0.8, 0.5].map((x) => [x, Number((3 * Math.sin(x - 1)).toFixed(2))]) }),
};
