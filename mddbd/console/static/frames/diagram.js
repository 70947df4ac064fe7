// Runs Mermaid in a sandboxed frame, which has no origin and no network. It answers with SVG text.

addEventListener("message", async ({ source, data, ports: [port] }) => {
  if (source !== parent) return;
  try {
    if (typeof mermaid === "undefined") throw new Error("The server does not have Mermaid.");
    mermaid.initialize({
      startOnLoad: false,
      securityLevel: "strict",
      suppressErrorRendering: true,
      theme: data.isDark ? "dark" : "default",
      fontFamily: "system-ui, sans-serif",
    });
    const { svg } = await mermaid.render("diagram", data.text);
    // Mermaid writes HTML, and an image must be XML with a size of its own.
    const page = new DOMParser().parseFromString(svg, "text/html");
    const root = /** @type {SVGSVGElement} */ (page.querySelector("svg"));
    const { width, height } = root.viewBox.baseVal;
    if (width && height) {
      root.setAttribute("width", String(width));
      root.setAttribute("height", String(height));
    }
    port.postMessage({ svg: new XMLSerializer().serializeToString(root), width });
  } catch (error) {
    port.postMessage({ error: String(/** @type {Error} */ (error)?.message ?? error) });
  }
});
