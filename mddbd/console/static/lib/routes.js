// Client-side routes. They are URL fragments, so the server needs to know none of them.

import { queryOf } from "./api.js";
import { pushEntry } from "./view-state.js";

/** @type {(name: string, fields?: Record<string, unknown>) => string} */
export const href = (name, fields = {}) => `#/${name}${queryOf(fields)}`;

/** @type {(name: string, address: Address, more?: Record<string, unknown>) => string} */
export function hrefOf(name, { collection, key, lang }, more = {}) {
  return href(name, { collection, key, lang, ...more });
}

export function currentRoute() {
  const [, name, query] = /** @type {string[]} */ (location.hash.match(/^#?\/?([^?]*)(.*)/));
  return { name, params: new URLSearchParams(query) };
}

/** @type {(params: URLSearchParams) => Address} */
export function addressIn(params) {
  const [collection, key, lang] = ["collection", "key", "lang"].map((n) => params.get(n) ?? "");
  return { collection, key, lang: lang || undefined };
}

/** Records a view's state in the URL without rendering the view again. @param {string} address */
export const note = (address) => history.replaceState(history.state, "", address);

/** Like `note`, but Back returns to where the user is now. @param {string} address */
export function push(address) {
  if (location.hash !== address) pushEntry(address);
}

export const reload = () => dispatchEvent(new Event("mddbd:reload"));

/** @param {string} address */
export function go(address) {
  if (location.hash === address) reload();
  else location.hash = address;
}
