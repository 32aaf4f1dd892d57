// Each folder imports only from those before it: lib, api, ui, parts, pages.

import { forget, isLoaded, redraw, start } from "./api/live.js";
import { session } from "./api/session.js";
import { render } from "./lib/dom.js";
import { restoreScroll, watchScroll } from "./lib/scroll.js";
import { signInFromLink, signInPage } from "./pages/sign-in.js";
import { focusPage, shell } from "./shell.js";
import { closeDialogs } from "./ui/dialog.js";
import { watchPointer, withClickGuard } from "./ui/pointer.js";
import { applyTheme } from "./ui/theme.js";
import { dismissToast } from "./ui/toast.js";

const root = document.body.appendChild(document.createElement("div"));

function draw() {
  const focused = document.activeElement;
  withClickGuard(() => {
    render(root, session ? shell(session) : signInPage());
    restoreScroll(isLoaded());
  });
  // A render can remove the focused button, as when a problem is fixed. Focus the main content
  // then, so that keyboard navigation does not restart from the top.
  if (focused && !focused.isConnected) focusPage();
  const title = session && root.querySelector("h1")?.textContent;
  document.title = title ? `${title} · duly` : "duly";
}

addEventListener("hashchange", () => {
  signInFromLink();
  closeDialogs();
  focusPage();
  redraw();
});

addEventListener("paramchange", redraw);

addEventListener("sessionchange", () => {
  closeDialogs();
  dismissToast();
  forget();
});

addEventListener("keydown", (event) => {
  const typing = event.target instanceof HTMLInputElement;
  if (event.key !== "/" || typing || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  document.getElementById("search")?.focus();
});

applyTheme();
signInFromLink();
watchPointer();
watchScroll();
start(draw);
