// The browser's history. An entry's state holds a screen's inputs, so reload and Back restore them.

/** Show `address` as a new history entry with `state`. */
export function navigateTo(address, state = null) {
  history.pushState(state, "", address);
  reloadScreen();
}

/** Render the current entry again, with fresh data. */
export const reloadScreen = () => dispatchEvent(new PopStateEvent("popstate"));

/** Merge `values` into the current entry's state, without rendering. */
export const saveState = (values) => history.replaceState({ ...history.state, ...values }, "");
