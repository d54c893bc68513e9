// Each command gets a button that copies it, and each finding a field whose text becomes its commands' reason.
(() => {
  const quoted = (text) => `'${text.replaceAll("'", `'"'"'`)}'`;

  async function copy(code, button) {
    getSelection().selectAllChildren(code);
    // Only pages from a secure origin have the clipboard.
    const done = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false) || document.execCommand("copy");
    button.textContent = done ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  }

  for (const code of $$(".action .command, .hero .command")) {
    code.after(el("button", { type: "button", class: "copy", "aria-live": "polite", onclick: ({ target }) => copy(code, target) }, "Copy"));
  }
  for (const card of $$(".finding")) {
    const commands = $$("[data-reason]", card).map((code) => [code, code.textContent]);
    const oninput = ({ target }) => {
      const reason = target.value.replace(/\p{Cc}/gu, " ").trim();
      for (const [code, bare] of commands) code.textContent = reason ? `${bare} --reason ${quoted(reason)}` : bare;
    };
    const field = el("input", { type: "text", placeholder: "Goes into the commands below", autocomplete: "off", oninput });
    commands[0]?.[0].parentNode.before(el("label", { class: "action" }, el("span", {}, "Your reason"), field));
  }
})();
