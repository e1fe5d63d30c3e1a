// Comforts for the pages about messages: rows of properties come and go, and the search shows an example of its kind.

/** @type {Record<string, string>} */
const examples = {
  "": "Any text, or empty for all",
  sql: "region = 'eu' AND total > 100",
  id: "A whole message id",
  session: "A whole session id",
};

function showExample() {
  const by = document.querySelector("#search [name=by]");
  const search = document.querySelector("#search [name=q]");
  if (by instanceof HTMLSelectElement && search instanceof HTMLInputElement) {
    search.placeholder = examples[by.value] ?? "";
  }
}

/** Keeps a blank row at the end of the properties. */
function offerBlankRow() {
  const last = document.querySelector("#property-rows .property:last-child");
  if (!last || [...last.querySelectorAll("input")].every((input) => input.value === "")) {
    return;
  }
  const blank = last.cloneNode(true);
  if (blank instanceof HTMLElement) {
    for (const input of blank.querySelectorAll("input")) {
      input.value = "";
    }
    last.after(blank);
  }
}

/** @param {MouseEvent} event */
function removeRow({ target }) {
  const row = target instanceof HTMLElement && target.matches("[data-remove]") ? target.closest(".property") : null;
  const next = row?.nextElementSibling?.querySelector("[name=name]");
  if (next instanceof HTMLElement) {
    row?.remove();
    next.focus();
    next.dispatchEvent(new Event("input", { bubbles: true })); // The form has changed.
  }
}

document.addEventListener("input", () => {
  showExample();
  offerBlankRow();
});
document.addEventListener("click", removeRow);
showExample();
