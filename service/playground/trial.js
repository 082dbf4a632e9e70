// Trying a task: its queries, their answers, and its quality.

import { call, pathOf, predict, settled } from "./api.js";
import { button, byId, element, note, percent, row } from "./dom.js";
import { drawingPad, dropZone } from "./pictures.js";
import { GRID, plot } from "./plot.js";

function qualityLines({ quality, warnings }) {
  const lines = warnings.map((warning) => note(warning, "warning"));
  if (quality?.accuracy != null) {
    const [low, high] = quality.interval.map(percent);
    lines.push(element("h3", {}, `Held-out accuracy: ${percent(quality.accuracy)} (${low} to ${high})`));
    const scored = quality.classes.filter(({ accuracy }) => accuracy != null).sort((a, b) => a.accuracy - b.accuracy);
    lines.push(note(scored.slice(0, 12).map(({ label, accuracy }) => `${label} ${percent(accuracy)}`).join(" · ")));
    lines.push(...quality.confused.slice(0, 3).map((c) => note(`${c.count} of “${c.label}” taken for “${c.predicted}”`)));
  } else if (quality?.rmse != null) {
    lines.push(element("h3", {}, `Held-out error (RMSE): ${quality.rmse.toPrecision(3)}`));
  } else if (quality) {
    lines.push(note("Add more examples to see how well the task does."));
  }
  if (quality?.suspects.length) lines.push(note(`Examples that look mislabelled: ${quality.suspects.length}`, "warning"));
  return lines;
}

export class Trial {
  constructor(onchange) {
    this.onchange = onchange;
    this.close();
  }

  close() {
    this.task = null;
    byId("status").textContent = "";
    byId("query").replaceChildren(note("Adapt to some examples, or load an example, then try your own queries here."));
    byId("answer").replaceChildren();
    byId("quality").replaceChildren();
  }

  // Follows a new task, or a new version of one, until it is ready.
  async follow(pending) {
    byId("status").textContent = "Adapting… The first task also downloads its encoder.";
    try {
      this.task = await settled(await pending);
    } finally {
      byId("status").textContent = this.task ? `${this.task.initialization.split("@")[0]} · version ${this.task.version} · ${this.task.example_count} examples` : "";
    }
    byId("quality").replaceChildren(...qualityLines(this.task));
    await this.onchange();
    if (this.task.status === "failed") throw new Error(`The task failed: ${this.task.error}`);
  }

  async open(pending, query) {
    this.close();
    await this.follow(pending);
    const { kind, labels, columns, initialization } = this.task;
    if (kind === "features") {
      const examples = (await call("GET", `${pathOf(this.task)}/examples?limit=500`)).items;
      if (!labels && !columns && examples[0].features.length === 1) return this.showCurve(examples);
      return this.offerText(JSON.stringify(examples[0].features), (text) => ({ features: JSON.parse(text) }));
    }
    if (kind === "text") this.offerText(query ?? "", (text) => ({ text }));
    else this.offerPicture(initialization.startsWith("omniglot"));
    if (query) await this.ask({ [kind]: query });
  }

  offerText(value, inputOf) {
    const field = element("input", { value, required: "", "aria-label": "Query", placeholder: "Type a query" });
    const onsubmit = () => this.ask(inputOf(field.value));
    byId("query").replaceChildren(element("form", { class: "row", onsubmit }, field, element("button", { class: "primary" }, "Predict")));
  }

  offerPicture(drawn) {
    const pad = drawingPad();
    const ask = (image) => this.ask({ image });
    byId("query").replaceChildren(drawn
      ? row(pad.canvas, button("Predict", () => ask(pad.take()), { class: "primary" }), button("Clear", pad.clear))
      : dropZone("Drop or choose a picture to try", ask));
  }

  async showCurve(examples) {
    const fit = await predict(this.task, GRID.map((x) => ({ features: [x] })));
    const caption = fit[0].stddev == null ? "This initialization gives no error bars." : "The fit, with its 90% band. The sinusoid initializations expect a sine wave.";
    byId("query").replaceChildren(note(caption), plot(examples.map((e) => [e.features[0], e.target]), { fit }));
  }

  async ask(input) {
    const [answer] = await predict(this.task, [input]);
    const verdict = answer.scores
      ? (answer.unknown ? "None of these" : String(answer.label))
      : answer.value.toPrecision(4) + (answer.stddev == null ? "" : ` ± ${answer.stddev.toPrecision(2)}`);
    const bars = (answer.scores ?? []).map(({ label, probability }) => element("div", { class: "score" },
      element("span", {}, String(label)),
      element("progress", { value: probability, "aria-label": label }),
      element("span", { class: "share" }, percent(probability)),
      button("Teach", () => this.correct(input, label), { class: "quiet", "aria-label": `Add as an example of ${label}` })));
    const picture = input.image && element("img", { class: "shown", src: input.image, alt: "The query" });
    byId("answer").replaceChildren(row(picture, note(verdict, "verdict")), ...bars);
    if (bars.length) byId("answer").append(note("Wrong? Press Teach beside the right class to add this query as an example."));
  }

  async correct(input, label) {
    await this.follow(call("POST", `${pathOf(this.task)}/examples?wait=20`, { support: [{ ...input, label }] }));
    await this.ask(input);
    byId("query").querySelector("input, canvas").focus();
  }
}
