// Each line of input says how many parallel calls to make. Prints each URL to open, and a result.
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import {
  Client,
  StreamableHTTPClientTransport,
  UnauthorizedError,
} from "@modelcontextprotocol/client";

const job = JSON.parse(process.argv[2]);
const print = (value) => console.log(JSON.stringify(value));

const listener = createServer((request, response) => {
  response.end("Done");
  const url = new URL(request.url, "http://127.0.0.1");
  if (url.pathname === "/callback") listener.emit("callback", url.searchParams);
}).listen(0, "127.0.0.1");
await once(listener, "listening");

const redirectUrl = `http://127.0.0.1:${listener.address().port}/callback`;
const saved = {};
const authProvider = {
  redirectUrl,
  clientMetadataUrl: job.document ?? undefined,
  clientMetadata: { client_name: job.name, redirect_uris: [redirectUrl] },
  clientInformation: () => saved.client,
  saveClientInformation: (client) => void (saved.client = client),
  tokens: () => saved.tokens,
  saveTokens: (tokens) => void (saved.tokens = tokens),
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: (verifier) => void (saved.verifier = verifier),
  discoveryState: () => saved.discovery,
  saveDiscoveryState: (discovery) => void (saved.discovery = discovery),
  invalidateCredentials: (scope) => void delete saved[scope],
  redirectToAuthorization(url) {
    saved.callback = once(listener, "callback");
    print({ open: url });
  },
};

let client, transport;

async function call() {
  if (!client) {
    const mode = job.mode === "legacy" ? job.mode : { pin: job.mode };
    const connecting = new Client({ name: "tester", version: "1" }, { versionNegotiation: { mode } });
    transport = new StreamableHTTPClientTransport(new URL(job.url), {
      authProvider,
      // A stream that reconnects would start a second authorization beside that of the call.
      reconnectionOptions: { maxRetries: 0 },
    });
    await connecting.connect(transport);
    client = connecting;
  }
  return client.callTool(job.call);
}

async function callWithAuthorization() {
  try {
    return await call();
  } catch (error) {
    if (!(error instanceof UnauthorizedError)) throw error;
    await transport.finishAuth((await saved.callback)[0]);
    await client?.close();
    client = undefined;
    return call();
  }
}

for await (const count of createInterface({ input: process.stdin })) {
  const results = await Promise.all(Array.from({ length: count }, callWithAuthorization));
  const found = results[0].structuredContent;
  print({ found, revision: client.getNegotiatedProtocolVersion(), token: saved.tokens.access_token });
}
process.exit();
