import { execFile } from "node:child_process";
import { promisify } from "node:util";

const job = JSON.parse(process.argv[2]);
const inspector = `${import.meta.dirname}/node_modules/.bin/mcp-inspector`;
const server = job.url
  ? ["--server-url", job.url, "--transport", "http"]
  : [
      job.stdio.command,
      ...job.stdio.args,
      ...Object.entries(job.stdio.env).flatMap(([name, value]) => ["-e", `${name}=${value}`]),
    ];

// --stored-auth-only rules out a login, with its browser and its port.
const options = ["--protocol-era", job.mode, "--format", "json", "--stored-auth-only"];
const env = { ...process.env, MCP_INSPECTOR_SECRET_STORE: "memory" };

async function ask(method, ...details) {
  const command = [inspector, "--cli", ...server, ...options, "--method", method, ...details];
  const { stdout } = await promisify(execFile)(process.execPath, command, { env });
  return JSON.parse(stdout).result;
}

let report;
try {
  const opened = await ask("initialize");
  const [listed, called, read] = await Promise.all([
    ask("tools/list"),
    ask(
      "tools/call",
      ...["--tool-name", job.call.name, "--tool-args-json", JSON.stringify(job.call.arguments)],
    ),
    ask("resources/read", "--uri", job.uri),
  ]);
  report = {
    revision: opened.protocolVersion,
    tools: listed.tools.map((tool) => tool.name),
    found: called.structuredContent,
    text: read.contents[0].text,
  };
} catch (failure) {
  if (!failure.stderr) throw failure;
  // The Inspector's error is one line of JSON, among those that the server logged.
  process.stderr.write(failure.stderr);
  report = { error: JSON.parse(failure.stderr.match(/^\{"error".*/m)[0]).error.message };
}
console.log(JSON.stringify(report));
