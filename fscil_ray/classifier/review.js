"use strict";
// Names and paths are users' text: they reach the page through textContent and properties only.

const byId = (id) => document.getElementById(id);
const content = JSON.parse(byId("content").textContent);
const { photos, species } = content;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const jpeg = (base64) => `data:image/jpeg;base64,${base64}`;
const say = (text) => (byId("message").textContent = text);

// What the person has decided. It is kept by fingerprint, so copies of a photo get one answer.

let decisions = new Map();
let isOnlyInMemory = false;
const undoSteps = [];

const decisionOn = (photo) => decisions.get(photo.fingerprint)?.label;
const isChecked = (photo) => photo.isLearned || decisionOn(photo) !== undefined;
const learnedAs = (photo) => (photo.isLearned ? photo.answer : null);

function loadDecisions() {
  try {
    decisions = new Map(JSON.parse(localStorage.getItem(content.storageKey)));
  } catch {
    return; // storeDecisions says so, once there is something to lose
  }
  // A page that is written again after `fscil add` drops the decisions that the model has learned.
  for (const photo of photos) {
    if (decisions.get(photo.fingerprint)?.learnedAs !== learnedAs(photo)) {
      decisions.delete(photo.fingerprint);
    }
  }
}

function storeDecisions() {
  try {
    localStorage.setItem(content.storageKey, JSON.stringify([...decisions]));
    isOnlyInMemory = false;
  } catch {
    isOnlyInMemory = true;
    say("This browser keeps nothing for this page. Save the CSV before you close or reload it.");
  }
}

/** Gives each chosen photo the label that `labelOf` returns for it, or with null, none. */
function decide(chosen, labelOf, message) {
  undoSteps.push(chosen.map((photo) => [photo.fingerprint, decisions.get(photo.fingerprint)]));
  for (const photo of chosen) {
    const label = labelOf(photo);
    if (label === null) decisions.delete(photo.fingerprint);
    else decisions.set(photo.fingerprint, { label, learnedAs: learnedAs(photo) });
  }
  say(message);
  storeDecisions();
  selection.clear();
  moveCursor(shown.indexOf(chosen.at(-1)) + 1);
}

function confirmChosen() {
  const chosen = chosenPhotos().filter((photo) => photo.answer !== null);
  if (!chosen.length) return say("There is no species to confirm. Press N and type one.");
  // A correction survives being selected along with the photos around it.
  const labelOf = (photo) => decisionOn(photo) ?? photo.answer;
  decide(chosen, labelOf, `Confirmed ${counted(chosen.length, "photo")}.`);
}

function nameChosen(typed) {
  const chosen = chosenPhotos();
  const name = typed.trim().normalize("NFC");
  if (!name || !chosen.length) return;
  const known = allNames();
  const isSame = (other) => other.toLowerCase() === name.toLowerCase();
  const label = known.includes(name) ? name : known.find(isSame);
  const as = label ? `“${label}”` : `“${name}”, a new species`;
  decide(chosen, () => label ?? name, `Named ${counted(chosen.length, "photo")} ${as}.`);
}

function nameByRank(rank) {
  nameChosen(shown[cursor]?.nearest[rank] ?? "");
}

function clearChosen() {
  const chosen = chosenPhotos();
  if (chosen.length) decide(chosen, () => null, `Cleared ${counted(chosen.length, "photo")}.`);
}

function undo() {
  if (!undoSteps.length) return;
  for (const [fingerprint, before] of undoSteps.pop()) {
    if (before) decisions.set(fingerprint, before);
    else decisions.delete(fingerprint);
  }
  say("Undone.");
  storeDecisions();
  refresh();
}

function allNames() {
  const typed = [...decisions.values()].map((decision) => decision.label);
  return [...new Set([...species.map((one) => one.name), ...typed])];
}

// The CSV

function csvCell(text) {
  const guarded = /^[=+\-@\t\r]/.test(text) ? `'${text}` : text; // or a spreadsheet would run it
  return `"${guarded.replaceAll('"', '""')}"`;
}

function saveCsv() {
  const checked = photos.filter((photo) => decisionOn(photo) !== undefined);
  if (!checked.length) return say("Confirm or name some photos first.");
  const rows = checked.map((photo) => [
    photo.path, decisionOn(photo), "yes", photo.answer ?? "", photo.nearest[0], photo.fingerprint,
  ]);
  const header = ["path", "label", "confirmed", "predicted", "nearest_1", "fingerprint"];
  const text = [header, ...rows].map((row) => `${row.map(csvCell).join(",")}\r\n`).join("");
  const file = new Blob(["\ufeff", text], { type: "text/csv" }); // Excel needs the mark for accents
  element("a", { href: URL.createObjectURL(file), download: content.csvName }).click();
  say(`Saving ${counted(checked.length, "photo")} as ${content.csvName}, among your downloads. ` +
    "To learn from them, give the newest such file to fscil add --from.");
}

// The list on the left. Each view has sections, and each section the photos of one species or group.

function speciesSections(some) {
  const sections = new Map(species.map((one) => [one.name, { ...one, photos: [] }]));
  sections.set(null, { name: "No known species", photos: [] });
  for (const photo of some) sections.get(photo.answer).photos.push(photo);
  return [...sections.values()].filter((section) => section.photos.length);
}

const photosAt = (places) => places.map((place) => photos[place]);
const views = [
  {
    name: "Check these first",
    note: "The photos from which the model expects to learn most. Correct the wrong ones, then confirm the rest.",
    sections: speciesSections(photosAt(content.first)),
  },
  ...content.groups.map((places, number) => ({
    heading: "Perhaps a new species",
    name: `Group ${number + 1}`,
    note: "These photos look alike, and fit the known species badly. If you see a species among them, select its photos and name it.",
    sections: [{ name: `Group ${number + 1}`, photos: photosAt(places) }],
  })),
  ...speciesSections(photos).map((section) => ({
    heading: "By predicted species",
    name: section.name,
    note: "The most doubtful come first.",
    sections: [section],
  })),
].filter((view) => view.sections.length);

function buildList() {
  views.forEach((view, number) => {
    if (view.heading !== views[number - 1]?.heading) {
      byId("views").append(element("h2", {}, view.heading));
    }
    view.photos = view.sections.flatMap((section) => section.photos);
    view.progress = element("small");
    view.button = element("button", {}, element("span", {}, view.name), view.progress);
    view.button.onclick = () => showView(number);
    byId("views").append(view.button);
  });
}

// The photos on the right. Only those of one view exist at a time.

let viewNumber = 0;
let shown = [];
let tiles = [];
let cursor = 0; // a place in `shown`
const selection = new Set(); // of places in `shown`

/** The selected photos or, if there are none, the one under the cursor. */
function chosenPhotos() {
  const places = selection.size ? [...selection].sort((a, b) => a - b) : [cursor];
  return places.map((place) => shown[place]).filter(Boolean);
}

function buildTile(photo) {
  const picture = element("img", { loading: "lazy", alt: "", draggable: false });
  picture.src = jpeg(photo.thumbnail);
  const tile = element("figure", { title: photo.path }, picture, element("figcaption"));
  const place = tiles.push(tile) - 1;
  tile.onclick = (event) => {
    if (event.shiftKey) selectRange(cursor, place);
    else toggle(place);
    moveCursor(place);
  };
  tile.ondblclick = enlarge;
  return tile;
}

function buildSection(section) {
  const start = tiles.length;
  section.places = section.photos.map((_, number) => start + number);
  const examples = (section.examples ?? []).map((one) => element("img", { src: jpeg(one), alt: "" }));
  const aside = element("aside", {}, element("h3", {}, section.name));
  if (section.examples) {
    const caption = examples.length ? "Examples that it learned from" : "The model has no examples";
    aside.append(element("p", {}, caption), ...examples);
  }
  aside.append(element("button", { onclick: () => selectUnchecked(section) }, "Select unchecked"));
  const grid = element("div", { className: "tiles" });
  for (const photo of section.photos) grid.append(buildTile(photo));
  return element("section", {}, aside, grid);
}

function showView(number) {
  if (!views[number]) return;
  views[viewNumber].button.ariaCurrent = null;
  const view = views[(viewNumber = number)];
  view.button.ariaCurrent = "page";
  view.button.scrollIntoView({ block: "nearest" });
  location.replace(`#${number}`);
  shown = view.photos;
  tiles = [];
  cursor = Math.max(0, shown.findIndex((photo) => !isChecked(photo)));
  selection.clear();
  byId("sections").replaceChildren(element("p", {}, view.note), ...view.sections.map(buildSection));
  byId("sections").scrollTop = 0;
  moveCursor(cursor);
}

function appearanceOf(photo) {
  const label = decisionOn(photo);
  if (label !== undefined) {
    return label === photo.answer ? ["confirmed", `✓ ${label}`] : ["corrected", `→ ${label}`];
  }
  if (photo.isLearned) return ["confirmed", "✓ learned"];
  if (photo.answer === null) return ["doubtful", "unknown"];
  const sureness = photo.probability === null ? "" : `${Math.round(100 * photo.probability)}%`;
  const name = views[viewNumber].sections[0].examples ? "" : photo.answer;
  return [photo.isDoubtful ? "doubtful" : "", `${sureness} ${name}`];
}

function refresh() {
  tiles.forEach((tile, place) => {
    const [state, caption] = appearanceOf(shown[place]);
    const marks = [state, selection.has(place) && "selected", place === cursor && "cursor"];
    const className = marks.filter(Boolean).join(" ");
    if (tile.className !== className) tile.className = className;
    if (tile.lastChild.textContent !== caption) tile.lastChild.textContent = caption;
  });
  for (const view of views) {
    view.progress.textContent = `${view.photos.filter(isChecked).length} / ${view.photos.length}`;
  }
  const choices = (shown[cursor]?.nearest ?? []).map((name, rank) => {
    const properties = { title: name, onclick: () => nameByRank(rank) };
    return element("button", properties, element("kbd", {}, rank + 1), " ", name);
  });
  byId("nearest").replaceChildren(...choices);
  byId("selected").textContent = selection.size ? `${selection.size} selected` : "This photo:";
  byId("undo").disabled = !undoSteps.length;
}

function toggle(place) {
  if (!selection.delete(place)) selection.add(place);
}

function selectRange(one, other) {
  for (let place = Math.min(one, other); place <= Math.max(one, other); place++) selection.add(place);
}

function selectUnchecked(section) {
  const places = section.places.filter((place) => !isChecked(shown[place]));
  selection.clear();
  for (const place of places) selection.add(place);
  if (!section.places.includes(cursor)) cursor = places[0] ?? cursor;
  refresh();
}

function moveCursor(place) {
  cursor = Math.max(0, Math.min(place, shown.length - 1));
  refresh();
  tiles[cursor]?.scrollIntoView({ block: "nearest" });
}

/** The place of the nearest tile in the row below (1) or above (-1). */
function placeInNextRow(direction) {
  const here = tiles[cursor];
  let place = cursor;
  while (tiles[place + direction] && tiles[place].offsetTop === here.offsetTop) place += direction;
  const isNearer = (tile) =>
    tile?.offsetTop === tiles[place].offsetTop && (here.offsetLeft - tile.offsetLeft) * direction >= 0;
  while (isNearer(tiles[place + direction])) place += direction;
  return place;
}

function step(place, event) {
  if (!tiles[place]) return;
  if (event.shiftKey) selectRange(cursor, place);
  moveCursor(place);
}

/** Shows the photo's own file or, where that is gone or a browser cannot show it, its thumbnail. */
function enlarge() {
  const photo = shown[cursor];
  const [picture, caption] = byId("enlarged").children;
  picture.onerror = () => {
    picture.onerror = null;
    picture.src = jpeg(photo.thumbnail);
  };
  picture.src = photo.address;
  caption.textContent = photo.path;
  byId("enlarged").showModal();
}

// Mouse and keyboard

const KEYS = {
  arrowleft: (event) => step(cursor - 1, event),
  arrowright: (event) => step(cursor + 1, event),
  arrowup: (event) => step(placeInNextRow(-1), event),
  arrowdown: (event) => step(placeInNextRow(1), event),
  " ": () => {
    toggle(cursor);
    refresh();
  },
  a: () => selectUnchecked(views[viewNumber].sections.find((one) => one.places.includes(cursor))),
  escape: () => {
    selection.clear();
    refresh();
  },
  enter: confirmChosen,
  1: () => nameByRank(0),
  2: () => nameByRank(1),
  3: () => nameByRank(2),
  n: () => byId("name").focus(),
  delete: clearChosen,
  backspace: clearChosen,
  u: undo,
  e: enlarge,
  j: () => showView(viewNumber + 1),
  k: () => showView(viewNumber - 1),
  s: saveCsv,
};
const KEYS_WITH_CONTROL = { a: KEYS.a, s: saveCsv, z: undo };

addEventListener("keydown", (event) => {
  const key = event.key?.toLowerCase(); // choosing from the list of names sends no key
  if (byId("enlarged").open) {
    if (key === "e") byId("enlarged").close();
  } else if (event.target === byId("name")) {
    if (key === "escape") byId("sections").focus();
  } else if (!(event.target.tagName === "BUTTON" && (key === "enter" || key === " "))) {
    const action = (event.ctrlKey || event.metaKey ? KEYS_WITH_CONTROL : KEYS)[key];
    if (action && !event.altKey) {
      event.preventDefault();
      action(event);
    }
  }
});
// A button that kept the focus after a click would take the next Enter for itself.
addEventListener("click", (event) => {
  if (event.target.closest("button")) byId("sections").focus({ preventScroll: true });
});
addEventListener("storage", (event) => {
  if (event.key !== content.storageKey) return;
  loadDecisions(); // the same page is open in another tab
  refresh();
});
addEventListener("beforeunload", (event) => {
  if (isOnlyInMemory) event.preventDefault();
});

byId("name").onfocus = () => {
  byId("names").replaceChildren(...allNames().map((value) => element("option", { value })));
};
byId("naming").onsubmit = (event) => {
  event.preventDefault();
  nameChosen(byId("name").value);
  byId("name").value = "";
  byId("sections").focus({ preventScroll: true });
};
byId("confirm").onclick = confirmChosen;
byId("clear").onclick = clearChosen;
byId("undo").onclick = undo;
byId("save").onclick = saveCsv;
byId("enlarged").onclick = () => byId("enlarged").close();

loadDecisions();
buildList();
const lastView = Number(location.hash.slice(1));
showView(views[lastView] ? lastView : 0);
say([`${counted(photos.length, "photo")}, named by ${content.model}.`, ...content.notes].join(" "));
