// Writes protocol.d.ts from the OpenRPC file. It is built, not committed, so it cannot drift.
import { readFileSync, writeFileSync } from "node:fs";
import { compile } from "json-schema-to-typescript";

const document = JSON.parse(readFileSync(new URL("../../protocol/openrpc.json", import.meta.url), "utf8"));

const object = (properties) => ({ type: "object", properties, required: Object.keys(properties) });
const table = (methods) =>
  object(
    Object.fromEntries(
      methods.map((method) => [
        method.name,
        object({ params: { $ref: `#/components/schemas/${method["x-params-schema"]}` }, result: method.result.schema }),
      ]),
    ),
  );

// A description beside a reference would make a numbered copy of the type.
const schema = JSON.parse(
  JSON.stringify({
    ...object({
      server: { title: "Methods", ...table(document.methods) },
      client: { title: "ClientMethods", ...table(document["x-client-methods"]) },
    }),
    components: document.components,
  }),
  (_, value) => (value?.$ref ? { $ref: value.$ref } : value),
);
const types = await compile(schema, "Protocol", { additionalProperties: false, bannerComment: "// Generated." });
writeFileSync(new URL("protocol.d.ts", import.meta.url), types);
