import type { components } from "./openapi.js";

declare global {
  type Api = components["schemas"];
  type Page<T> = { items: T[]; next?: string | null; seq: number; epoch: string };
  /** The parameters of a read or a link. Empty ones are left out. */
  type Query = Record<string, string | number | null | undefined>;

  /** The description of an element. */
  type Tag = { name: string; props: Props; children: (Tag | string)[] };
  type Content = Tag | string | number | false | null | undefined | Content[];
  type Props = {
    /** An element is replaced, not updated, when this changes. */
    key?: string;
    /** Called after each update. It alone then fills the element. */
    manage?: (element: HTMLElement) => void;
    style?: Record<string, string>;
    [attribute: string]: unknown;
  };

  /** All that a page is made from. */
  type View = {
    caller: Api["Caller"];
    fabrics: Api["FabricView"][];
    /** As of the moment shown. */
    fabric: Api["FabricView"];
    route: import("./app/route.js").Route;
    /** The moment shown, in milliseconds, and its position in the log. */
    now: number;
    seq: number;
    read: import("./app/reader.js").Reader;
    /** For what is costly and changes slowly. */
    readSlowly: import("./app/reader.js").Reader;
  };
}
