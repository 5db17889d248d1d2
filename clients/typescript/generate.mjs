// Writes protocol.d.ts and src/routes.ts from the protocol's files. They are built, not committed, so they cannot drift.
import { readFileSync, writeFileSync } from "node:fs";
import { compile } from "json-schema-to-typescript";

const read = (name) => JSON.parse(readFileSync(new URL(`../../protocol/${name}`, import.meta.url), "utf8"));
const document = read("openrpc.json");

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

const constants = Object.entries(read("routes.json")).map(
  ([name, value]) => `export const ${name} = ${JSON.stringify(value, null, 2)};\n`,
);
const banner = "// Generated from protocol/ullage_protocol/routes.py, which explains each entry.\n";
writeFileSync(new URL("src/routes.ts", import.meta.url), banner + constants.join(""));
