const REFRESH_MS = 5000, TIMEOUT_MS = 10000;
const byId = (id) => document.getElementById(id);
const assets = (page) => [...page.querySelectorAll("style, script")].map((each) => each.textContent).join();
let heardAt = Date.now(), isAsking = false;

// Change only what differs, so that the focus, the selection and open details stay as the visitor left them.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.matches("button, input")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const wanted = [...fresh.childNodes], spare = [...old.childNodes];
  const kept = wanted.map((child) => {
    const at = spare.findIndex((each) => each.nodeName === child.nodeName && each.id === child.id);
    return at < 0 ? child : spare.splice(at, 1)[0];
  });
  for (const child of spare) child.remove();
  kept.forEach((child, at) => {
    if (child !== wanted[at]) patch(child, wanted[at]);
    if (old.childNodes[at] !== child) old.insertBefore(child, old.childNodes[at] ?? null);
  });
}

function showAges() {
  for (const age of document.querySelectorAll("[data-age]")) {
    const seconds = Number(age.dataset.age) + Math.max(Date.now() - heardAt, 0) / 1000;
    const units = [["day", 86400], ["hour", 3600], ["minute", 60]];
    const [unit, length] = units.find(([, length]) => seconds >= 2 * length) ?? ["second", 1];
    age.textContent = `, ${new Intl.RelativeTimeFormat("en").format(-Math.floor(seconds / length), unit)}`;
  }
}

async function refresh() {
  if (document.hidden || isAsking || location.protocol === "file:") return;
  isAsking = true;
  try {
    const reply = await fetch(location.pathname, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (!fresh.getElementById("copied")) throw new Error("this is not the status page");
    if (assets(fresh) !== assets(document)) return location.reload(); // The gateway was upgraded.
    patch(byId("page"), fresh.getElementById("page"));
    document.title = fresh.title;
    heardAt = Date.now();
    byId("lost").replaceChildren();
    showAges();
  } catch {
    if (byId("lost").firstChild) return;
    byId("lost").appendChild(document.createElement("p")).textContent =
      `This page has lost the gateway, and shows what it said at ${new Date(heardAt).toLocaleString()}. It keeps trying.`;
  } finally {
    isAsking = false;
  }
}

async function copy(button) {
  const command = [...button.parentNode.children].find((each) => each.offsetParent);
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
    byId("copied").textContent = "The command is on the clipboard.";
  } catch {
    getSelection().selectAllChildren(command);
    byId("copied").textContent = button.textContent = "Copy failed. It is selected: press Ctrl+C or ⌘C";
  }
  clearTimeout(button.timer);
  button.timer = setTimeout(() => {
    button.textContent = "Copy";
    byId("copied").textContent = "";
  }, 5000);
}

document.addEventListener("click", ({ target }) => target.matches(".command button") && copy(target));
document.addEventListener("visibilitychange", refresh);
document.documentElement.className = "scripted";
setInterval(refresh, REFRESH_MS);
setInterval(showAges, 1000);
showAges();
// These are last, because a browser may refuse the storage.
document.addEventListener("change", ({ target }) => localStorage.setItem("client", target.id));
byId(localStorage.getItem("client"))?.setAttribute("checked", "");
