// The page: which view is showing, what each button and key does, and what is drawn after each change.

import { classButtons, keysOf } from "./classes.js";
import { CropEditor } from "./crop.js";
import { byId, count, make } from "./dom.js";
import { finishView } from "./finish.js";
import { Grid } from "./grid.js";
import { PointEditor } from "./points.js";
import { askNow, inTurn, link } from "./server.js";
import { FIRST_CLASS, NEXT_CLASS, SCREENS } from "./words.js";

const POLL_MS = 3000;
const WITH_PHOTOS = ["label", "test", "review", "labelled"];

let state, view, screen, grid, editor, ending;
let isLarge = false, activeClass = "", problem = null, cropPhoto = 0, filter = {}, primary = null;
const skipped = new Set(), steps = [];

// Views

function open(name, more = {}) {
  return inTurn(async (ask) => {
    const asked = { view: name, skipped: [...skipped], ...(name === "labelled" ? filter : {}), ...more };
    const found = WITH_PHOTOS.includes(name) ? await ask("screen", asked) : await ask(name === "finish" ? name : "state");
    [view, ending, grid, editor, isLarge] = [name === "test" ? "label" : name, found, null, null, false];
    screen = found.sections ? { ...found, start: asked.start ?? 0 } : { kind: name };
    if (found.sections) {
      for (const section of found.sections) for (const photo of section.photos) photo.isInReview = name === "review";
      grid = new Grid(screen, state, () => showLarge(true));
      if (name === "review" && screen.kind.startsWith("review") && !grid.photos.length) screen.kind = "reviewed";
    }
    showLarge(screen.kind === "points");
    byId("main").scrollTop = 0;
    byId(state.classes.length || view !== "label" ? "main" : "new-class").focus();
  });
}

function showLarge(wanted) {
  isLarge = wanted && Boolean(grid?.current);
  if (isLarge) grid.select(grid.cursor);
  editor = view === "crop" ? new CropEditor(cropPhoto, editor?.crop ?? state.crop) : null;
  if (isLarge && state.has_marks) editor = new PointEditor(grid.current, changeMarks);
  const shown = editor?.element ?? (isLarge ? grid.large(state) : grid?.element) ?? finishView(state, ending);
  byId("content").replaceChildren(...(view === "labelled" && !isLarge ? [filterMenu()] : []), shown);
  if (grid && !isLarge) grid.tiles[grid.cursor]?.scrollIntoView({ block: "nearest" });
  draw();
}

function filterMenu() {
  const named = state.classes.map(({ name }) => [name, { name }]);
  const choices = [["All photos", {}], ...named, ["No class", { status: "no class" }], ["Dropped", { status: "drop" }]];
  const options = choices.map(([text, own]) => make("option", { selected: JSON.stringify(own) === JSON.stringify(filter) }, text));
  const menu = make("select", { onchange: () => ((filter = choices[menu.selectedIndex][1]), open("labelled")) }, ...options);
  return make("p", {}, make("label", {}, "Show ", menu));
}

// Changes

// `changeOf` is called when the request's turn comes, so that it sees the result of earlier ones.
function save(photos, changeOf) {
  problem = null;
  for (const photo of photos) photo.saving = (photo.saving ?? 0) + 1;
  return inTurn(async (ask) => {
    try {
      const changes = photos.map((photo) => ({ id: photo.id, version: photo.version, ...changeOf(photo) }));
      const answer = await ask("label", { changes });
      takeIn(answer, photos);
      if (answer.conflicts.length) throw new Error(`${count(answer.conflicts.length, "photo")} had been changed in another tab or program, and kept that change. Label again to overrule it.`);
    } finally {
      for (const photo of photos) photo.saving -= 1;
    }
  });
}

function takeIn(answer, photos = grid?.photos ?? []) {
  const changed = new Map(answer.photos.map((photo) => [photo.id, photo]));
  for (const photo of photos) Object.assign(photo, changed.get(photo.id));
  if (Number.isInteger(answer.step)) steps.push(answer.step);
}

const asClass = (name) => (name ? { label: name, status: view === "review" ? "confirmed" : "" } : { status: "no class" });

function decide(changeOf, photos = grid?.chosen ?? []) {
  if (!photos.length) return;
  const wasCorrected = photos.every((photo) => photo.version || photo.saving);
  save(photos, changeOf);
  if (editor) return;
  grid.advance(wasCorrected);
  if (isLarge) showLarge(true);
}

function choose(name) {
  if (state.has_marks) activeClass = name;
  else decide(() => asClass(name));
  draw();
}

function changeMarks(change) {
  const name = activeClass;
  if (name) save([grid.current], (photo) => ({ marks: change(photo.marks, name) }));
  else byId("new-class").focus();
}

function undo() {
  problem = null;
  inTurn(async (ask) => {
    if (!steps.length) return;
    const answer = await ask("undo", { step: steps.pop() });
    const first = grid?.photos.findIndex((photo) => answer.photos.some(({ id }) => id === photo.id)) ?? -1;
    takeIn(answer);
    if (first < 0) return answer.photos.length && showUndone(answer.photos);
    grid.select(first);
    showLarge(isLarge);
  });
}

// The photos of an earlier screen come back, so that the user sees what was undone.
function showUndone(photos) {
  const shown = photos.slice(0, 120).map((photo) => ({ ...photo, suggested: null }));
  [view, screen] = ["label", { kind: "undone", sections: [{ kind: "plain", photos: shown }] }];
  grid = new Grid(screen, state, () => showLarge(true));
  showLarge(false);
}

const awaitsAnswer = (photo) => !photo.saving && (view === "review" ? !["confirmed", "drop", "no class"].includes(photo.status) : !photo.version && photo.suggested !== null);

// Accept or confirm the rest of the screen, and go on only if that was stored.
async function goOn() {
  const [own, photos] = [grid, grid.photos.filter(awaitsAnswer)];
  own.isLeaving = true;
  problem = null;
  await (photos.length ? save(photos, (photo) => asClass(view === "review" ? photo.label : photo.suggested)) : inTurn(() => {}));
  if (problem) return (own.isLeaving = false), draw();
  if (screen.kind !== "test") for (const photo of own.photos) if (!photo.version) skipped.add(photo.id);
  open(view);
}

function seeMore() {
  if (isLarge) showLarge(false);
  else byId("main").scrollBy(0, 0.8 * byId("main").clientHeight);
}

async function nextPhoto(step, isDone) {
  if (isDone && !grid.current.version && !grid.current.saving) await save([grid.current], () => ({ marks: [] }));
  if (grid.cursor + step >= grid.photos.length) return view === "label" ? goOn() : showLarge(false);
  grid.select(grid.cursor + step);
  showLarge(true);
}

function saveCrop(crop) {
  problem = null;
  inTurn(async (ask) => (await ask("crop", { crop }), void open("label")));
}

// Drawing

// Return each button of the footer as its text, what it does, and whether Enter presses it.
function actions() {
  if (view === "finish") return [["Label test photos", () => open("test")], ending.obstacles.length ? ["Go on labelling", () => open("label"), true] : ["Copy the command", () => navigator.clipboard.writeText(ending.command), true]];
  if (view === "crop") return [["Another photo", () => ((cropPhoto = (cropPhoto + 1) % state.photos), showLarge(false))], ["Use the whole frame", () => saveCrop(null)], ["Save the crop", () => saveCrop(editor.crop), true]];
  if (!grid.photos.length) return screen.kind === "reading" ? [] : [["Go to Finish", () => open("finish"), true]];
  const other = [isLarge ? "Back to the grid" : "Larger", () => showLarge(!isLarge)];
  if (editor) return [other, ["Previous", () => nextPhoto(-1)], ["Skip", () => nextPhoto(1)], [grid.current.version ? "Next photo" : "No objects here", () => nextPhoto(1, true), true]];
  if (view === "labelled") return screen.more ? [other, [`Show more (${screen.more} left)`, () => open(view, { start: screen.start + grid.photos.length }), true]] : [other];
  const waiting = grid.photos.filter(awaitsAnswer).length;
  if (waiting && !grid.wasSeenIn(byId("main"))) return [other, ["See the rest", seeMore, true]];
  const left = grid.photos.filter((photo) => !photo.version && !photo.saving).length;
  const text = !waiting ? (left ? `Skip ${left} and go on` : "Next photos") : view === "review" ? `Confirm ${count(waiting, "label")}` : `Accept ${count(waiting, "suggestion")}`;
  return [other, [text, goOn, true]];
}

// Replacing a button that has the keyboard's focus would lose the user's place.
function refill(parent, children) {
  const focused = [...parent.children].indexOf(document.activeElement);
  const isSame = children.length === parent.children.length && children.every((child, i) => child.isEqualNode(parent.children[i]));
  if (isSame) return children.forEach((child, i) => (parent.children[i].onclick = child.onclick));
  parent.replaceChildren(...children);
  parent.children[focused]?.focus();
}

const paragraphs = (lines) => lines.filter(Boolean).map((line) => make("p", {}, line));

function draw() {
  refill(byId("alerts"), paragraphs([problem?.message, state?.trouble]));
  if (!screen) return;
  const names = state.classes.map(({ name }) => name);
  if (!names.includes(activeClass)) activeClass = names[0] ?? "";
  byId("saved").textContent = link.waiting ? "Working…" : `${state.decided.toLocaleString("en")} of ${count(state.photos, "photo")} saved in ${state.file}`;
  for (const tab of document.querySelectorAll("nav button")) {
    tab.setAttribute("aria-current", tab.dataset.view === view);
    tab.hidden = tab.dataset.view === "review" && state.has_marks;
  }
  refill(byId("classes"), classButtons(state.classes, state.has_marks ? activeClass : null, choose));
  refill(byId("class-names"), names.map((name) => make("option", { value: name })));
  refill(byId("standing"), paragraphs([state.advice, ...state.teacher]));
  refill(byId("notices").lastChild, paragraphs(state.notices));
  byId("notices").hidden = !state.notices.length;
  byId("notices").firstChild.textContent = count(state.notices.length, "notice");
  byId("no-class").hidden = state.has_marks;
  byId("no-class").lastChild.textContent = state.no_class;
  byId("drop").lastChild.textContent = state.dropped;
  byId("undo").disabled = !steps.length;
  byId("edit").disabled = !names.length;
  const [title, hint] = SCREENS[editor instanceof PointEditor ? "points" : screen.kind];
  document.body.dataset.view = view;
  byId("title").textContent = title;
  const isTyping = document.activeElement === byId("new-class");
  byId("hint").textContent = view !== "label" ? hint : !names.length ? FIRST_CLASS : isTyping ? NEXT_CLASS : hint;
  grid?.update(state);
  if (editor instanceof PointEditor) editor.update(state);
  else if (isLarge) byId("content").querySelector(".caption").replaceWith(grid.tiles[grid.cursor].lastChild.cloneNode(true));
  const buttons = actions();
  primary = grid?.isLeaving ? null : buttons.find(([, , isPrimary]) => isPrimary)?.[1];
  refill(byId("actions"), buttons.map(([text, onclick, isPrimary]) =>
    make("button", { onclick, className: isPrimary ? "primary" : "", disabled: Boolean(grid?.isLeaving) }, text, isPrimary && make("kbd", {}, "Enter"))));
}

// Keys and buttons

function editClasses() {
  if (!state.classes.length) return;
  byId("old-name").replaceChildren(...state.classes.map(({ name }) => make("option", { value: name }, name)));
  byId("new-name").value = byId("rename").returnValue = "";
  byId("rename").showModal();
}

const takeSuggestions = () => decide((photo) => asClass(photo.suggested), grid?.chosen.filter((photo) => photo.suggested !== null));
const KEYS = {
  n: () => state.has_marks || decide(() => asClass("")),
  x: () => decide(() => ({ status: "drop" })),
  s: takeSuggestions,
  u: undo,
  e: editClasses,
  a: () => isLarge || grid?.selectAll(),
  "/": () => byId("new-class").focus(),
  "?": () => byId("keys").showModal(),
  " ": () => (editor instanceof PointEditor ? editor.toggle() : showLarge(!isLarge)),
  escape: () => isLarge && showLarge(false),
  enter: () => primary?.(),
};

document.addEventListener("keydown", (event) => {
  const [key, tag] = [event.key.toLowerCase(), event.target.tagName];
  if (!screen || document.querySelector("dialog[open]") || event.altKey) return;
  if (key === "escape") byId("main").focus();
  if (key === "/" && event.target === byId("new-class") && !event.target.value) event.preventDefault();
  const isPressing = ["BUTTON", "SUMMARY"].includes(tag) && ["enter", " "].includes(key);
  if (isPressing || (["INPUT", "SELECT"].includes(tag) && !(view === "crop" && key === "enter" && event.target.type === "number"))) return;
  // On some keyboards a digit needs Shift, so its place is used in preference to its character.
  const digit = key in KEYS ? null : event.code.match(/^Digit(\d)$/)?.[1] ?? key;
  const [name] = [...keysOf(state.classes)].find(([, own]) => own && own === digit) ?? [];
  let act = name === undefined ? KEYS[key] : () => choose(name);
  if (event.ctrlKey || event.metaKey) act = { z: undo, a: KEYS.a }[key];
  else if (key.startsWith("arrow") && grid?.current) act = () => moveBy(event);
  if (!act) return;
  event.preventDefault();
  if (key.startsWith("arrow")) byId("main").focus({ preventScroll: true });
  // A held key would otherwise accept screens that the user has never seen.
  if (!event.repeat || key.startsWith("arrow")) act();
});

function moveBy(event) {
  if (editor) return editor.move(event), draw();
  grid.move(event, isLarge);
  if (isLarge) showLarge(true);
}

// After a click with the mouse, Enter and Space should act on the photos, and not on that button.
document.addEventListener("click", (event) => {
  if (event.detail && event.target.closest("button") && !event.target.closest("dialog, form")) byId("main").focus({ preventScroll: true });
});

for (const tab of document.querySelectorAll("nav button")) tab.onclick = () => ((problem = null), open(tab.dataset.view));
for (const [id, key] of Object.entries({ "no-class": "n", drop: "x", undo: "u", edit: "e", help: "?" })) byId(id).onclick = KEYS[key];

// A new name adds a class. The name of a class that exists labels the selection with it.
byId("add").onsubmit = (event) => {
  const [input, before] = [byId("new-class"), state.classes.map(({ name }) => name)];
  const typed = input.value.trim();
  event.preventDefault();
  [input.value, problem] = ["", null];
  if (!typed) return byId("main").focus();
  inTurn(async (ask) => {
    const { name, step } = await ask("class", { name: typed });
    if (Number.isInteger(step)) steps.push(step);
    if (before.includes(name)) byId("main").focus(), choose(name);
    else activeClass = name;
  });
};

byId("rename").onclose = () => {
  byId("main").focus();
  if (byId("rename").returnValue !== "save") return;
  const [old, name] = [byId("old-name").value, byId("new-name").value];
  [problem, filter] = [null, {}];
  inTurn(async (ask) => {
    takeIn(await ask("class", { old, name, shown: grid?.photos.map(({ id }) => id) ?? [] }));
    if (!grid || grid.photos.some((photo) => photo.suggested === old)) open(view);
  });
};

Object.assign(link, { onState: (latest) => (state = latest), onChange: draw, onError: (error) => (problem = error) });
byId("main").onscroll = window.onresize = byId("new-class").onfocus = byId("new-class").onblur = draw;
byId("content").addEventListener("load", () => setTimeout(draw), true);
window.onbeforeunload = (event) => void (grid?.photos.some((photo) => photo.saving) && event.preventDefault());

setInterval(async () => {
  if (link.waiting || document.hidden || !screen) return;
  if (screen.kind === "reading") return void open("review");
  try {
    const answer = await askNow("state");
    if (!link.waiting) state = answer.state;
    if (problem?.isGone) problem = null;
  } catch (error) {
    problem = error;
  }
  draw();
}, POLL_MS);

inTurn(async (ask) => {
  await ask("state");
  open(state.decided < state.photos ? "label" : state.has_marks ? "labelled" : "review");
});
