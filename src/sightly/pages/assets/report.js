const data = JSON.parse($("#data").textContent);
const { pictures, line } = data; // pictures come best first
const rateable = [...pictures, ...data.unshown].filter((picture) => picture.digest);
const viewer = $("#viewer");
const slider = $("#threshold");
const grid = $("#grid");
const BESIDE_LINE = 4;

let listed = []; // the grid's pictures, in its order
let current = null; // the one that keys act on

const figure = (number) => number?.toFixed(data.decimals) ?? "–";

// Ratings are kept by the picture's digest, so they outlive this report and follow a moved file.

const storageKey = (picture) => `sightly.rating.v2:${picture.digest}`;

// Version 1 kept them by path. Each goes, once, to the picture that is first seen there.
function upgradeRating(storage, picture) {
  const [old, mark] = ["v1", "upgraded"].map((kind) => `sightly.rating.${kind}:${picture.file}`);
  const rating = storage.getItem(old);
  if (!rating || storage.getItem(mark) === rating) return;
  storage.setItem(storageKey(picture), rating);
  storage.setItem(mark, rating);
}

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    $("#unsaved").hidden = false;
  }
}

function loadRatings() {
  withStorage((storage) => {
    for (const picture of rateable) upgradeRating(storage, picture);
    for (const picture of rateable) picture.rating = Number(storage.getItem(storageKey(picture)));
  });
  for (const picture of pictures) drawRating(picture.card, picture);
  drawRatedCount();
}

// A sample changes with the scores, so this also has those that an earlier report showed.
function ratedPictures() {
  const rated = rateable.filter((picture) => picture.rating);
  if (data.folder === null) return rated;
  withStorage((storage) => {
    const known = new Set(rateable.flatMap(({ file, digest }) => [file, digest]));
    const found = new Map();
    for (const key of Object.keys(storage).sort().reverse()) {
      const [, kind, name] = /^sightly\.rating\.(v1|place):(.*)$/s.exec(key) ?? [];
      const [file, digest] = kind === "place" ? [storage[key], name] : [name, ""];
      if (!file?.startsWith(data.folder) || known.has(file) || known.has(digest)) continue;
      found.set(file, { file, digest, rating: Number(storage[digest ? storageKey({ digest }) : key]) });
    }
    rated.push(...[...found.values()].filter((picture) => picture.rating));
  });
  return rated;
}

function rate(picture, rating) {
  if (!picture.digest) return;
  for (const same of rateable.filter(({ digest }) => digest === picture.digest)) {
    same.rating = rating;
    if (same.card) drawRating(same.card, same);
  }
  withStorage((storage) => {
    if (rating) storage.setItem(storageKey(picture), rating);
    else storage.removeItem(storageKey(picture));
    storage.setItem(`sightly.rating.place:${picture.digest}`, picture.file);
  });
  if (viewer.open) drawRating(viewer, current);
  drawRatedCount();
}

function drawRatedCount() {
  const count = ratedPictures().length;
  $("#rated").textContent = `${whole(count)} rated`;
  $("#download").disabled = !count;
}

function downloadRatings() {
  const rows = ratedPictures()
    .map((picture) => `"${picture.file.replaceAll('"', '""')}",${picture.rating},${picture.digest}\n`);
  const href = URL.createObjectURL(new Blob(["image,score,digest\n", ...rows], { type: "text/csv" }));
  element("a", { href, download: "ratings.csv" }).click();
}

// One picture, as a card or in the viewer.

function thumbnail(picture) {
  if (!picture.thumbnail) return element("p", { className: "problem" }, picture.problem);
  const src = `data:image/webp;base64,${picture.thumbnail}`;
  return element("img", { loading: "lazy", alt: "", src });
}

function burstBadge({ reason = "", lostTo }) {
  const title = lostTo ? `Passed over for ${lostTo}` : "";
  return element("span", { className: lostTo ? "badge" : "badge best", title }, reason);
}

const toggleRating = (picture, rating) => rate(picture, picture.rating === rating ? 0 : rating);

function drawRating(host, picture) {
  $(".stars", host).hidden = !picture.digest;
  drawStars(host, picture.rating);
}

function drawPicture(host, picture) {
  $(".frame", host).replaceChildren(thumbnail(picture), burstBadge(picture));
  $(".score", host).textContent = figure(picture.score);
  const shares = $(".shares", host);
  const tallest = Math.max(...picture.shares);
  shares.title = shares.ariaLabel = data.sharesCaption;
  shares.replaceChildren(
    ...picture.shares.map((share, bin) => {
      const bar = element("i", { title: `${data.bins[bin]}: ${Math.round(100 * share)}%` });
      bar.style.height = `${(100 * share) / tallest}%`;
      return bar;
    }),
  );
}

function makeCard(picture) {
  const card = $("#card").content.firstElementChild.cloneNode(true);
  drawPicture(card, picture);
  addStars(card, (rating) => toggleRating(picture, rating));
  if (data.outputs.length) {
    $(".further", card).textContent = `${data.outputs[0]} ${figure(picture.outputs[0])}`;
  }
  drawName($(".file", card), picture.path);
  card.ariaLabel = `${$(".file", card).textContent}, score ${figure(picture.score)}`;
  card.addEventListener("focusin", () => setCurrent(picture));
  $(".frame", card).onclick = () => view(picture);
  return card;
}

function view(picture) {
  setCurrent(picture);
  drawPicture(viewer, picture);
  drawRating(viewer, picture);
  const facts = [
    ["deviation", figure(picture.std)],
    ["percentile", picture.percentile?.toFixed(0) ?? "–"],
    ...data.outputs.map((name, place) => [name, figure(picture.outputs[place])]),
    ...(picture.lostTo ? [["passed over for", picture.lostTo]] : []),
  ];
  $("dl", viewer).replaceChildren(
    ...facts.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]),
  );
  $(".path", viewer).textContent = picture.path;
  $("#your-rating").textContent = picture.digest ? "Your rating" : "Only files on disk can be rated.";
  if (picture.original) {
    // Where the file is still in its place, it is sharper than the thumbnail.
    const original = element("img", { alt: "", src: picture.original });
    original.onload = () => current === picture && $(".frame", viewer).firstChild.replaceWith(original);
  }
  if (!viewer.open) {
    history.pushState({ ...remembered(), isViewing: true }, "");
    viewer.showModal();
    viewer.focus();
  }
}

// The threshold. line.kept[k] counts all of the file's scores from line.levels[k] up.

const level = () => line.levels[slider.valueAsNumber];
const isKept = (picture) => picture.score >= level();
const percent = (share) => `${100 * share}%`;
const bars = [];

function drawHistogram() {
  const steps = line.levels.length - 1;
  for (let first = 0; first < steps; first += line.stepsPerBar) {
    const count = line.kept[first] - line.kept[first + line.stepsPerBar];
    bars.push({ first, count, shape: element("i", { title: whole(count) }) });
  }
  const tallest = Math.max(...bars.map((bar) => bar.count));
  for (const { first, count, shape } of bars) {
    shape.style.left = `calc(${percent(first / steps)} + 1px)`;
    shape.style.width = `calc(${percent(line.stepsPerBar / steps)} - 2px)`;
    shape.style.height = count ? `max(2px, ${percent(count / tallest)})` : 0;
    $("#histogram").append(shape);
  }
  for (const step of line.ticks) {
    const tick = element("span", {}, line.levels[step]);
    tick.style.left = percent(step / steps);
    $("#ticks").append(tick);
  }
  slider.max = steps;
  const kept = line.levels.indexOf(remembered().level);
  slider.value = kept < 0 ? line.start : kept;
}

function drawThreshold() {
  const step = slider.valueAsNumber;
  const written = level().toFixed(line.decimals);
  $("#kept").textContent = whole(line.kept[step]);
  $("#share").textContent = `${((100 * line.kept[step]) / (line.kept[0] || 1)).toFixed(1)}%`;
  $("#level").textContent = slider.ariaValueText = written;
  $("#command").textContent = `${data.command} ${written}`;
  $("#marker").style.left = percent(step / slider.max);
  for (const { first, shape } of bars) {
    shape.style.setProperty("--cut", percent((step - first) / line.stepsPerBar));
  }
  for (const picture of pictures) picture.card.classList.toggle("dropped", !isKept(picture));

  const cut = pictures.filter(isKept).length;
  const small = (picture) =>
    element(
      "button",
      { onclick: () => view(picture), title: picture.path },
      picture.thumbnail ? thumbnail(picture) : "",
      element("span", {}, figure(picture.score)),
    );
  const above = pictures.slice(Math.max(0, cut - BESIDE_LINE), cut).reverse();
  $("#above").replaceChildren(...above.map(small));
  $("#below").replaceChildren(...pictures.slice(cut, cut + BESIDE_LINE).map(small));
}

// The grid.

const descending = (value) => (a, b) => (value(b) ?? -Infinity) - (value(a) ?? -Infinity) || 0;
const names = new Intl.Collator(undefined, { numeric: true });
const ORDERS = {
  "Best first": descending((picture) => picture.score),
  "Worst first": descending((picture) => -picture.score),
  ...Object.fromEntries(
    data.outputs.flatMap((name, place) => [
      [`Highest ${name}`, descending((picture) => picture.outputs[place])],
      [`Lowest ${name}`, descending((picture) => -(picture.outputs[place] ?? Infinity))],
    ]),
  ),
  "Most divisive": descending((picture) => picture.std),
  "My rating": descending((picture) => picture.rating),
  Name: (a, b) => names.compare(a.path, b.path),
  "Shuffled, for rating": descending((picture) => picture.lot),
};
const FILTERS = {
  all: () => true,
  kept: isKept,
  dropped: (picture) => !isKept(picture),
  distinct: (picture) => !picture.lostTo,
  rated: (picture) => picture.rating,
  unrated: (picture) => !picture.rating,
};

function drawGrid() {
  const folded = (text) => text.normalize().toLowerCase();
  const words = folded($("#search").value.trim());
  listed = pictures
    .filter(FILTERS[$("#show").value])
    .filter((picture) => folded(picture.path).includes(words))
    .sort(ORDERS[$("#sort").value]);
  grid.replaceChildren(...listed.map((picture) => picture.card));
  $("#count").textContent = `${whole(listed.length)} of ${whole(pictures.length)}`;
  setCurrent(listed[0]);
}

function setCurrent(picture) {
  // One card takes part in the tab order; the arrow keys reach the others.
  if (current) current.card.tabIndex = -1;
  current = picture;
  if (current) current.card.tabIndex = 0;
}

function move(by) {
  const order = listed.includes(current) ? listed : pictures;
  const picture = order[Math.max(0, Math.min(order.length - 1, order.indexOf(current) + by))];
  if (viewer.open) return view(picture);
  picture.card.focus({ preventScroll: true });
  picture.card.scrollIntoView({ block: "nearest" });
}

// A key acts only on a picture that is outlined and in sight. Else it puts the outline on one.
function isOutlineInSight() {
  const inSight = ({ card }) => isInSight(card, $(".tools").getBoundingClientRect().bottom);
  if (viewer.open || (document.activeElement === current.card && inSight(current))) return true;
  const visible = listed.filter(inSight);
  const picture = visible.find(({ card }) => card.matches(":hover")) ?? visible[0];
  setCurrent(visible.includes(current) ? current : (picture ?? current));
  move(0);
  return false;
}

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target === $("#search")) return;
  const onPictures = viewer.open || grid.contains(target);
  const row = viewer.open ? 1 : getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const moves = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -row, ArrowDown: row };
  if (key === "/" && !viewer.open) {
    $("#search").focus();
  } else if (!current) {
    return;
  } else if (/^[0-5]$/.test(key)) {
    if (!event.repeat && isOutlineInSight()) {
      rate(current, Number(key));
      move(key === "0" ? 0 : 1);
    }
  } else if (key in moves && onPictures) {
    if (isOutlineInSight()) move(moves[key]);
  } else if (key === "ArrowRight" && target === document.body) {
    isOutlineInSight();
  } else if ((key === "Home" || key === "End") && onPictures) {
    move(key === "Home" ? -Infinity : Infinity);
  } else if ((key === "Enter" || key === " ") && target === current.card) {
    view(current);
  } else {
    return;
  }
  event.preventDefault();
}

function start() {
  for (const picture of pictures) picture.card = makeCard(picture);
  addStars(viewer, (rating) => toggleRating(current, rating));
  $("#sort").append(...Object.keys(ORDERS).map((name) => new Option(name)));
  const fields = [$("#search"), $("#show"), $("#sort")];
  for (const field of fields) field.value = remembered()[field.id] ?? field.value;
  for (const menu of fields.slice(1)) menu.selectedIndex = Math.max(0, menu.selectedIndex);
  if (remembered().isViewing) history.back();
  loadRatings();
  drawHistogram();
  drawThreshold();
  drawGrid();

  const isFirstVisit = !ratedPictures().length && current && isInSight(current.card, 0);
  if (isFirstVisit) current.card.focus({ preventScroll: true });

  slider.oninput = drawThreshold;
  slider.onchange = () => {
    remember({ level: level() });
    if (["kept", "dropped"].includes($("#show").value)) drawGrid();
  };
  for (const field of fields) {
    field.oninput = () => {
      remember({ [field.id]: field.value });
      drawGrid();
    };
    afterChoosing(field, () => current && move(0));
  }
  $("#download").onclick = downloadRatings;
  $("#previous").onclick = () => move(-1);
  $("#next").onclick = () => move(1);
  $("#close").onclick = () => viewer.close();
  viewer.onclick = (event) => event.target === viewer && viewer.close();
  viewer.onclose = () => {
    if (viewer.open) return; // opened again already
    if (remembered().isViewing) history.back();
    // A picture opened from beside the line leaves the focus there.
    if (!listed.includes(current)) setCurrent(listed[0]);
    if (!document.activeElement.closest(".strip") && current) move(0);
  };
  addEventListener("popstate", () => remembered().isViewing || viewer.close());
  addEventListener("keydown", onKey);
  addEventListener("storage", loadRatings);
}

if (pictures.length) start();
