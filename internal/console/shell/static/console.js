// What the console's pages cannot do with links and forms alone. Each part is switched on by an attribute:
//
//   data-live="URL"   the element, which needs an id, is replaced by its namesake from URL, or from this page if URL is empty
//   data-every="N"    seconds between those refreshes (default 5)
//   data-retry        the page loads again once the server no longer answers 503
//   data-key="K"      the key K focuses this field, or clicks this link or button
//   data-filters=ID   typing in this field refreshes the live element ID, and the address
//   data-download     this button yields a file, so the page stays
//   data-check-all=F  this checkbox sets all the checkboxes named F

const defaultSeconds = 5;

/**
 * @param {number} seconds
 * @returns {Promise<void>}
 */
function sleep(seconds) {
  return new Promise((resolve) => setTimeout(resolve, seconds * 1000));
}

/**
 * @param {string} url
 * @returns {Promise<Response>}
 */
function fetchLive(url) {
  return fetch(url || location.href, { headers: { "Relbus-Live": "1" } });
}

/**
 * Says why the figures on the page are old, or with "" that they are fresh.
 * @param {string} reason
 */
function setStale(reason) {
  const notice = document.getElementById("stale");
  if (notice) {
    notice.textContent = reason && `This page is out of date. ${reason}`;
    notice.hidden = !reason;
  }
  document.body.classList.toggle("stale", reason !== "");
}

/** @param {ParentNode} root */
function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    if (!Number.isNaN(date.getTime())) {
      time.title = time.dateTime;
      time.textContent = date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
    }
  }
}

/**
 * Replaces an element, and keeps the reader's place in it.
 * @param {HTMLElement} old
 * @param {HTMLElement} fresh
 */
function replace(old, fresh) {
  const selection = getSelection();
  if (old.matches(":active") || (selection && !selection.isCollapsed && selection.containsNode(old, true))) {
    return; // The reader is clicking or copying something.
  }
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  const scrolled = [...old.querySelectorAll(".table")].map((table) => table.scrollLeft);
  showLocalTimes(fresh);
  old.replaceWith(fresh);
  fresh.querySelectorAll(".table").forEach((table, i) => {
    table.scrollLeft = scrolled[i] ?? 0;
  });
  if (focused) {
    const twin = [...fresh.querySelectorAll(focused.localName)].find((e) => e.cloneNode().isEqualNode(focused.cloneNode()));
    if (twin instanceof HTMLElement) {
      twin.focus({ preventScroll: true });
    }
  }
}

/** @param {HTMLElement} old */
async function refresh(old) {
  const asked = location.search;
  try {
    const response = await fetchLive(old.dataset.live ?? "");
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById(old.id);
    const current = document.getElementById(old.id);
    if (asked !== location.search) {
      return; // The reader has typed on, and a later answer is coming.
    }
    if (fresh && current) {
      replace(current, fresh);
    }
    setStale(fresh ? "" : (page.querySelector("#problem p")?.textContent ?? "Load it again."));
  } catch {
    setStale("The console does not answer. Is it still running?");
  }
}

/**
 * Refreshes an element for as long as it has data-live.
 * @param {string} id
 */
async function keepLive(id) {
  for (;;) {
    await sleep(Number(document.getElementById(id)?.dataset.every ?? defaultSeconds));
    const element = document.getElementById(id);
    if (element?.dataset.live === undefined) {
      return;
    }
    if (!document.hidden) {
      await refresh(element);
    }
  }
}

/**
 * Shows what a form would find, once the typing pauses.
 * @param {HTMLInputElement} field
 */
async function filterBy(field) {
  const typed = field.value;
  await sleep(0.15);
  const results = document.getElementById(field.dataset.filters ?? "");
  if (field.value === typed && results) {
    const address = new URL(location.href);
    address.searchParams.set(field.name, typed);
    address.searchParams.delete("page");
    history.replaceState(null, "", address);
    await refresh(results);
  }
}

async function retry() {
  for (;;) {
    await sleep(2);
    const response = await fetchLive("").catch(() => null);
    if (response && response.status !== 503) {
      location.reload();
      return;
    }
  }
}

/**
 * Moves the focus to the first link of the next or the previous row.
 * @param {1 | -1} step
 */
function moveInRows(step) {
  const rows = [...document.querySelectorAll("main tbody tr")].filter((row) => row.querySelector("a"));
  const at = rows.findIndex((row) => row.contains(document.activeElement));
  rows[Math.max(at + step, 0)]?.querySelector("a")?.focus();
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || !(event.target instanceof HTMLElement)) {
    return;
  }
  if (event.target.matches("input:not([type=checkbox]), textarea, select")) {
    if (event.key === "Escape") {
      event.target.blur();
    }
    return;
  }
  if (event.key === "j" || event.key === "k") {
    moveInRows(event.key === "j" ? 1 : -1);
    return;
  }
  const target = document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  if (target instanceof HTMLInputElement) {
    event.preventDefault();
    target.focus();
    target.select();
  } else if (target instanceof HTMLElement && !document.querySelector("form[data-edited]")) {
    target.click(); // A stray key must not lead away from a half-filled form.
  }
}

/** @param {Event} event */
function onInput({ target }) {
  if (!(target instanceof HTMLElement)) {
    return;
  }
  target.closest("form[method=post]")?.setAttribute("data-edited", "");
  if (target instanceof HTMLInputElement && target.dataset.filters) {
    void filterBy(target);
  }
  if (target instanceof HTMLInputElement && target.dataset.checkAll) {
    for (const box of document.getElementsByName(target.dataset.checkAll)) {
      if (box instanceof HTMLInputElement) {
        box.checked = target.checked;
      }
    }
  }
}

/**
 * Shows that a form is on its way, and keeps a double click from posting it twice.
 * @param {SubmitEvent} event
 */
function onSubmit(event) {
  const button = event.submitter;
  if (button?.hasAttribute("aria-busy")) {
    event.preventDefault();
  } else if (button && !button.hasAttribute("data-download")) {
    button.setAttribute("aria-busy", "true");
  }
}

document.addEventListener("keydown", onKey);
document.addEventListener("input", onInput);
document.addEventListener("submit", onSubmit);
addEventListener("pageshow", () => {
  for (const button of document.querySelectorAll("[aria-busy]")) {
    button.removeAttribute("aria-busy");
  }
});
showLocalTimes(document);
for (const element of document.querySelectorAll("[data-live]")) {
  void keepLive(element.id);
}
if (document.querySelector("[data-retry]")) {
  void retry();
}
