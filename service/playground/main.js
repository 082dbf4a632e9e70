// The page: which editor shows, and the lists of tasks and initializations.

import { call, pathOf } from "./api.js";
import { button, byId, element, guarded, note } from "./dom.js";
import { SAMPLES } from "./samples.js";
import { editor } from "./teach.js";
import { Trial } from "./trial.js";

const MODES = {
  text: { kind: "text", answer: "label", usual: "text" },
  picture: { kind: "image", answer: "label", usual: "image" },
  drawing: { kind: "image", answer: "label", usual: "omniglot" },
  curve: { kind: "features", answer: "target", usual: "sinusoid-llama" },
};
const trial = new Trial(() => listTasks());
const mode = () => document.querySelector("[name=mode]:checked").value;
let cards = [];
let current;
let older;

function showEditor(sample) {
  current = editor(mode(), sample);
  byId("support").replaceChildren(current.view);
  offerInitializations();
}

function offerInitializations() {
  const { kind, answer, usual } = MODES[mode()];
  const suited = cards.filter((card) => card.kind === kind && card.answers.includes(answer));
  byId("initialization").replaceChildren(...suited.map(({ name }) => new Option(name, name, false, name === usual)));
}

function adapt(query) {
  const fields = { initialization: byId("initialization").value || MODES[mode()].usual, support: current.support() };
  return trial.open(call("POST", "tasks?wait=20", fields), query);
}

function taskItem(task) {
  async function open() {
    await trial.open(task);
    byId("try-title").scrollIntoView();
  }
  async function remove() {
    if (!confirm("Erase this task with its examples?")) return;
    await call("DELETE", pathOf(task));
    if (trial.task?.id === task.id) trial.close();
    await listTasks();
  }
  const labels = task.labels ? task.labels.slice(0, 5).join(", ") + (task.labels.length > 5 ? ", …" : "") : "Numbers";
  const facts = `${task.id.slice(0, 12)} · ${task.initialization.split("@")[0]} · version ${task.version} · ${task.status}`;
  const quiet = { class: "quiet" };
  return element("li", {}, element("div", {}, labels, note(facts)), button("Open", open, quiet), button("Delete", remove, quiet));
}

async function listTasks(cursor) {
  const page = await call("GET", `tasks?limit=8${cursor ? `&cursor=${cursor}` : ""}`);
  const items = page.items.length ? page.items.map(taskItem) : [element("li", { class: "faint" }, "None yet.")];
  byId("tasks")[cursor ? "append" : "replaceChildren"](...items);
  older = page.next_cursor;
  byId("more-tasks").hidden = !older;
}

function cardItem(card) {
  const summary = element("summary", {}, card.name, element("span", { class: "faint" }, ` · ${card.kind} · ${card.learner.name}`));
  return element("details", {}, summary, element("pre", { tabindex: 0 }, JSON.stringify(card, null, 2)));
}

async function connect() {
  cards = (await call("GET", "initializations")).items;
  byId("key-form").hidden = true;
  byId("cards").replaceChildren(...cards.map(cardItem));
  offerInitializations();
  await listTasks();
}

const on = (id, type, handler) => byId(id).addEventListener(type, guarded(handler));

on("modes", "change", () => showEditor());
on("adapt", "click", () => adapt());
on("more-tasks", "click", () => listTasks(older));
on("load-example", "click", () => {
  const sample = SAMPLES[mode()]();
  showEditor(sample);
  return adapt(sample.query);
});
on("key-form", "submit", () => {
  sessionStorage.setItem("key", byId("key").value.trim());
  return connect();
});
on("copy", "click", () => {
  getSelection().selectAllChildren(byId("curl"));
  // Pages served without TLS have no clipboard, and leave the selection to be copied by hand.
  return navigator.clipboard?.writeText(byId("curl").textContent);
});

showEditor();
guarded(connect)();
