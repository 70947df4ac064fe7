/** A response of the API. /v1/openapi.json describes its shapes. */
type Json = any;

type Child = Node | string | number | false | null | undefined | Child[];

/** A document ref: the collection, key and language of a document. */
type Address = { collection: string; key: string; lang?: string };

type Shown = { title: string; node: Node; onShown?: () => void };

/** A view renders one page. Its signal aborts when the user navigates away. */
type View = (params: URLSearchParams, signal: AbortSignal) => Promise<Shown>;

declare var trustedTypes:
  | {
      createPolicy(
        name: string,
        rules: { createHTML(text: string): string },
      ): { createHTML(text: string): string };
    }
  | undefined;

/** Only the diagram frame has it. */
declare var mermaid: {
  initialize(config: object): void;
  render(id: string, text: string): Promise<{ svg: string }>;
};
