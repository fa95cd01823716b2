/** Turns the API's description into types, so that a change on the wire fails the console's checks. */

import { readFile, writeFile } from "node:fs/promises";
import openapiTypes, { astToString } from "openapi-typescript";

const text = await readFile(new URL("../../../schema/openapi.json", import.meta.url), "utf8");
// The generator ignores properties beside a `$ref`, which is where an event has its `type`.
const api = JSON.parse(text, (_, schema) =>
  schema?.$ref && schema.properties
    ? { allOf: [{ $ref: schema.$ref }, { ...schema, $ref: undefined }] }
    : schema,
);
const types = await openapiTypes(JSON.stringify(api), { defaultNonNullable: false });
await writeFile(new URL("openapi.d.ts", import.meta.url), astToString(types));
