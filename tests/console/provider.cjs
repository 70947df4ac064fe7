// A real OpenID provider on loopback. It prints its issuer, and answers 503 until stdin gives it
// the client's redirect URIs. Its sign-in form asks for a name and the groups to claim.

const { generateKeyPairSync } = require("node:crypto");
const { once } = require("node:events");
const { createServer } = require("node:http");
const { createInterface } = require("node:readline");
const { text } = require("node:stream/consumers");
const { Provider } = require("oidc-provider");

const FORM = `<!doctype html><link rel="icon" href="data:,"><form method="post">
  <label>Login <input name="login"></label><label>Groups <input name="groups"></label>
  <button>Continue</button><button name="cancel" value="yes">Cancel</button></form>`;

const groupsOf = new Map();

function createProvider(issuer, redirect_uris) {
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  return new Provider(issuer, {
    clients: [{ client_id: "mddbd", client_secret: process.argv[2], redirect_uris }],
    jwks: { keys: [privateKey.export({ format: "jwk" })] },
    claims: { profile: ["preferred_username"], email: ["email"], groups: ["groups"] },
    pkce: { required: () => true },
    features: { devInteractions: { enabled: false } },
    renderError: (context, error) => (context.body = error),
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => ({ sub, preferred_username: sub, groups: groupsOf.get(sub) }),
    }),
  });
}

async function interact(provider, request, response) {
  if (request.method === "GET") return response.setHeader("Content-Type", "text/html").end(FORM);
  const form = new URLSearchParams(await text(request));
  let result = { error: "access_denied" };
  if (!form.has("cancel")) {
    const accountId = form.get("login");
    groupsOf.set(accountId, form.get("groups").split(" "));
    const grant = new provider.Grant({ accountId, clientId: "mddbd" });
    grant.addOIDCScope((await provider.interactionDetails(request, response)).params.scope);
    result = { login: { accountId }, consent: { grantId: await grant.save() } };
  }
  await provider.interactionFinished(request, response, result);
}

async function main() {
  let handle = (_, response) => response.writeHead(503).end();
  const server = createServer((request, response) => handle(request, response));
  await once(server.listen(0, "127.0.0.1"), "listening");
  // `localhost` is another site than the daemon's 127.0.0.1, so SameSite cookies are put to work.
  const issuer = `http://localhost:${server.address().port}`;
  console.log(issuer);
  const lines = createInterface(process.stdin).on("close", () => process.exit());
  const provider = createProvider(issuer, JSON.parse(await once(lines, "line")));
  const serve = provider.callback();
  handle = (request, response) =>
    request.url.startsWith("/interaction/")
      ? interact(provider, request, response)
      : serve(request, response);
  console.log("ready");
}

console.info = console.warn; // The library's notices must not reach stdout.
main();
