import { createSvgElement, drawProduct } from "./pictures.js";

const PAGE_SIZE = 8;
const SUGGESTIONS = ["boots", "sneakers", "jacket", "navy coat", "dress", "sweater", "jeans", "leather bag", "scarf"];
const $ = (selector, root = document) => root.querySelector(selector);
const priceFormat = new Intl.NumberFormat("en", { style: "currency", currency: "EUR" });

const catalog = new Map((await fetchJson("/storefront/catalog")).map((product) => [product.item, product]));
let session = JSON.parse(sessionStorage.getItem("session")) ?? createSession();
let query = "";
let latestSearchId = 0;
let pendingEvents = Promise.resolve();
let openItem = null;

function createSession() {
  return { id: crypto.randomUUID(), viewed: [], cart: [] };
}

async function fetchJson(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, body && post);
  const result = await response.json();
  if (!response.ok) throw new Error(result.error.reason);
  return result;
}

// Events are sent in order, and `runSearch` waits for `pendingEvents`.
function sendEvents(...events) {
  const sessionEvents = events.map((event) => ({ ...event, session: session.id }));
  return (pendingEvents = pendingEvents.catch(() => {}).then(() => fetchJson("/v1/events", sessionEvents)));
}

function createElement(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function renderProduct(node, product) {
  $(".picture", node).replaceChildren(drawProduct(product));
  $(".title", node).textContent = product.title;
  const isDiscounted = product.list_price > product.price;
  const listPrice = isDiscounted ? [createElement("s", priceFormat.format(product.list_price))] : [];
  const price = product.in_stock === false ? "Sold out" : priceFormat.format(product.price);
  $(".price", node)?.replaceChildren(price, ...listPrice);
  return node;
}

function cloneTemplate(name, item, click) {
  const node = renderProduct($(`#${name}`).content.firstElementChild.cloneNode(true), catalog.get(item));
  node.dataset.item = item;
  node.onclick = () => openProduct(item, click);
  return node;
}

function createRow(item, index, click) {
  const node = cloneTemplate("row", item, click);
  $(".position", node).textContent = index + 1;
  return node;
}

function createRankedRow(ranking, index, engineIndex) {
  const node = createRow(ranking.items[index], index, { list: ranking.list, position: index + 1 });
  const { reason, factor } = ranking.explanations[index];
  const shift = engineIndex - index;
  const hasOwnReason = factor !== "list";
  let label = reason;
  if (shift < 0 && factor !== "reminders") label = "Made room for better fits";
  else if (shift > 0 && !hasOwnReason) label = "Others moved down";
  node.className = shift > 0 ? "up" : shift < 0 ? "down" : "unmoved";
  $(".move", node).textContent = shift ? `${shift > 0 ? "▲" : "▼"} ${Math.abs(shift)}` : "–";
  $(".reason", node).textContent = label;
  $(".reason", node).dataset.factor = label === reason ? factor : "list";
  return node;
}

// The connector of an item from beyond the engine's first page starts at the bottom edge.
function createConnector(engineIndex, index) {
  const [start, end] = [engineIndex + 0.5, index + 0.5];
  const fromBottom = `M${8 + 4 * index} ${PAGE_SIZE} C${8 + 4 * index} ${end} 40 ${end} 100 ${end}`;
  const d = engineIndex < PAGE_SIZE ? `M0 ${start} C50 ${start} 50 ${end} 100 ${end}` : fromBottom;
  return createSvgElement("path", { d, class: engineIndex > index ? "up" : "down" });
}

async function runSearch(text) {
  const searchId = ++latestSearchId;
  query = $("#query").value = text;
  history.replaceState(null, "", `?${new URLSearchParams({ q: text })}`);
  await pendingEvents.catch(() => {});
  const [original, ranking] = await Promise.all([
    fetchJson("/v1/search", { query, k: 1000, pipeline: "original" }),
    fetchJson("/v1/search", { query, k: PAGE_SIZE, session: session.id, shown: PAGE_SIZE, explain: true }),
  ]);
  if (searchId !== latestSearchId) return;
  const engineItems = original.items.filter((item) => catalog.get(item).in_stock !== false);
  const engineIndices = ranking.items.map((item) => engineItems.indexOf(item));
  const rankedRows = engineIndices.map((engineIndex, index) => createRankedRow(ranking, index, engineIndex));
  $("#engine").replaceChildren(...engineItems.slice(0, PAGE_SIZE).map((item, index) => createRow(item, index)));
  $("#personalized").replaceChildren(...rankedRows);
  $("#connectors").replaceChildren(...engineIndices.map(createConnector));
  $("#summary").textContent = `the best of ${ranking.total} matches, for you`;
  $("#results").hidden = !ranking.items.length;
  $("#notice").textContent = ranking.items.length ? "" : `Nothing matches “${query}”.`;
  for (const button of $("#suggestions").children) button.ariaPressed = button.textContent === query;
}

function renderSession() {
  sessionStorage.setItem("session", JSON.stringify(session));
  $("#history").replaceChildren(...session.viewed.slice(0, 4).map((item) => cloneTemplate("tile", item)));
  $("#hint").hidden = session.viewed.length > 0;
  $("#cart").textContent = session.cart.length;
  $("#add").textContent = session.cart.includes(openItem) ? "Remove from cart" : "Add to cart";
}

async function openProduct(item, click) {
  const product = catalog.get(item);
  openItem = item;
  session.viewed = [item, ...session.viewed.filter((other) => other !== item)];
  renderProduct($(".detail"), product);
  $(".description").textContent = product.description ?? "";
  $("#related").replaceChildren();
  renderSession();
  if (!$("#product").open) $("#product").showModal();
  await sendEvents(...(click ? [{ type: "click", item, ...click }] : []), { type: "view", item });
  const related = await fetchJson("/v1/recommend", { k: 4, item, goal: "view", session: session.id });
  if (openItem !== item) return;
  $("#related").replaceChildren(...related.items.map((other) => cloneTemplate("tile", other)));
}

$("#search").onsubmit = (event) => {
  event.preventDefault();
  runSearch($("#query").value);
};
$("#product").onclose = () => runSearch(query);
$("#product").onclick = (event) => {
  const { left, right, top, bottom } = $("#product").getBoundingClientRect();
  const isOutside = event.x < left || event.x > right || event.y < top || event.y > bottom;
  if (event.target === $("#product") && isOutside) $("#product").close();
};
$("#add").onclick = () => {
  const isInCart = session.cart.includes(openItem);
  session.cart = isInCart ? session.cart.filter((item) => item !== openItem) : [...session.cart, openItem];
  sendEvents({ type: isInCart ? "uncart" : "cart", item: openItem });
  renderSession();
};
$("#restart").onclick = () => {
  session = createSession();
  renderSession();
  runSearch(query);
};
for (const text of SUGGESTIONS) {
  $("#suggestions").append(Object.assign(createElement("button", text), { onclick: () => runSearch(text) }));
}
window.onunhandledrejection = (event) => {
  $("#notice").textContent = `The request failed: ${event.reason.message}`;
};

renderSession();
runSearch(new URLSearchParams(location.search).get("q") ?? SUGGESTIONS[0]);
