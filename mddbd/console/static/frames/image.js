// Shows one remote image in a sandboxed frame, and answers with its size.

addEventListener("message", ({ source, data, ports: [port] }) => {
  if (source !== parent) return;
  const image = new Image();
  image.alt = data.alt;
  image.style.cssText = "display: block; width: 100vw; height: 100vh; object-fit: contain";
  image.onload = () => port.postMessage({ width: image.naturalWidth, height: image.naturalHeight });
  image.onerror = () => port.postMessage({ error: "Its host did not send an image." });
  image.src = data.url;
  document.body.replaceChildren(image);
});
