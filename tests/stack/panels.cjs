// node panels.cjs COMMAND REQUEST.json: prints what Grafana's own packages make of the request.
const { readFileSync } = require("node:fs");

// Each query's syntax errors, and the attributes that it names.
function parse(queries) {
  const { parser } = require("@grafana/lezer-traceql");
  return queries.map((query) => {
    const found = { errors: [], attributes: [] };
    parser.parse(query).iterate({
      enter({ type, from, to }) {
        if (type.isError) found.errors.push(query.slice(from));
        if (type.name === "AttributeField") found.attributes.push(query.slice(from, to));
      },
    });
    return found;
  });
}

// Each panel's frames after its transformations, as columns by name.
function transform(panels) {
  const grafana = require("@grafana/data");
  const { lastValueFrom } = require("rxjs");
  globalThis.window = {}; // transformDataFrame looks for Grafana's page here
  grafana.standardTransformersRegistry.setInit(() =>
    Object.values(grafana.standardTransformers)
      .filter((step, index, all) => all.findIndex(({ id }) => id === step.id) === index)
      .map((step) => ({ id: step.id, name: step.name, transformation: async () => step })),
  );
  return Promise.all(
    panels.map(async ({ transformations, frames }) => {
      transformations.forEach(({ id }) => grafana.standardTransformersRegistry.get(id));
      const result = await lastValueFrom(grafana.transformDataFrame(transformations, frames));
      return result.map(({ fields }) =>
        Object.fromEntries(fields.map(({ name, values }) => [name, values])),
      );
    }),
  );
}

const [command, path] = process.argv.slice(2);
Promise.resolve({ parse, transform }[command](JSON.parse(readFileSync(path, "utf8")))).then(
  (answer) => console.log(JSON.stringify(answer)),
);
