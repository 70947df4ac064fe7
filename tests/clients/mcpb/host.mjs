// Installs a bundle as a host does, and prints the command that starts its server.
import { readFileSync } from "node:fs";
import { getMcpConfigForManifest, unpackExtension } from "@anthropic-ai/mcpb";

const [mcpbPath, extensionPath, settings] = process.argv.slice(2);
if (!(await unpackExtension({ mcpbPath, outputDir: extensionPath, silent: true }))) process.exit(1);
const config = await getMcpConfigForManifest({
  manifest: JSON.parse(readFileSync(`${extensionPath}/manifest.json`, "utf8")),
  extensionPath,
  userConfig: JSON.parse(settings),
  systemDirs: {},
  pathSeparator: "/",
});
console.log(JSON.stringify(config));
