// The sign-in form, for the identity provider, a password or an API key.

import { ApiError, credential, present } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { reload } from "../lib/routes.js";
import { provider, startSingleSignOn } from "../lib/single-sign-on.js";
import { acting, button, choice, field, messageOf, notice, submit } from "../parts/widgets.js";

/** @type {string | null} */
let failure = null;

/** Keeps the reason why a single sign-on failed, for the next form to show. */
export function rememberFailure(/** @type {unknown} */ error) {
  failure = messageOf(error);
}

/** @type {View} */
export async function signInView() {
  const username = h("input", { required: true, autocomplete: "username", autocapitalize: "none" });
  const password = h("input", {
    required: true,
    type: "password",
    autocomplete: "current-password",
  });
  const key = h("input", { required: true, type: "password", autocomplete: "off" });
  const [fields, message] = [h("div", { class: "stack" }), h("div")];
  const fail = (/** @type {unknown} */ error) => fill(message, notice("error", messageOf(error)));
  if (failure) fill(message, notice("error", failure));
  failure = null;

  /** @param {string} way */
  const choose = (way) =>
    fill(
      fields,
      way === "key"
        ? field("API key", key)
        : [field("Username", username), field("Password", password)],
    );

  async function secret() {
    if (!key.isConnected) {
      const login = { username: username.value, password: password.value };
      return (await present("auth/login", null, login)).token;
    }
    const given = key.value.trim();
    if (/[^!-~]/.test(given)) throw new ApiError("unauthorized", "That is not an API key.");
    await present("auth/me", given);
    return given;
  }

  async function signIn() {
    try {
      credential.set(await secret());
      reload();
    } catch (error) {
      fail(error);
    }
  }

  choose("password");
  const ways = choice(
    "Sign in with",
    [
      ["password", "A password"],
      ["key", "A key"],
    ],
    "password",
    choose,
  );
  const external =
    provider &&
    button(`Sign in with ${provider}`, () => startSingleSignOn().catch(fail), "primary");
  const reason = credential.reasonCleared();
  const parts = [
    h("h1", {}, "Sign in"),
    reason && notice("warning", reason),
    external,
    ways,
    fields,
    message,
    submit("Sign in"),
  ];
  const node = h("form", { class: "card stack sign-in", onsubmit: acting(signIn) }, parts);
  return { title: "Sign in", node, onShown: () => (external || username).focus() };
}
