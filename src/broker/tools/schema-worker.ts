import { type MessagePort, parentPort } from 'node:worker_threads';
import { Ajv, type ErrorObject, type Options, type ValidateFunction } from 'ajv';
import { Ajv2019 } from 'ajv/dist/2019.js';
import { Ajv2020 } from 'ajv/dist/2020.js';

/** Both are JSON. With no `value`, the schema is only compiled. */
export interface Check {
  schema: string;
  value?: string;
}

export type Finding = { schemaProblem?: string; valueProblem?: string };

const MAX_COMPILED = 200;

/** Many schemas in use have escapes, such as `\_`, that only a pattern without the flag `u` may have. */
function regExp(pattern: string, flags: string): RegExp {
  try {
    return new RegExp(pattern, flags);
  } catch {
    return new RegExp(pattern);
  }
}

/** Nothing here fills in, drops or converts an argument, or loads another schema. */
const OPTIONS: Options = {
  strict: false,
  meta: false,
  validateSchema: false,
  validateFormats: false,
  ownProperties: true,
  logger: false,
  code: { regExp: Object.assign(regExp, { code: 'regExp' }) },
};

const compiled = new Map<string, ValidateFunction>();

/** Each has a validator of its own, so that no schema can define an `$id` for another. */
function compile(text: string): ValidateFunction {
  const { $schema = '', ...schema } = JSON.parse(text);
  const Dialect = /draft-0\d/.test($schema) ? Ajv : /2019-09/.test($schema) ? Ajv2019 : Ajv2020;
  const validate = new Dialect(OPTIONS).compile({ ...schema, $async: false });
  if (compiled.size >= MAX_COMPILED) compiled.clear();
  compiled.set(text, validate);
  return validate;
}

function describe({ instancePath, message, params }: ErrorObject): string {
  const detail = params.additionalProperty ?? params.unevaluatedProperty ?? params.allowedValues;
  return `arguments${instancePath} ${message}${detail === undefined ? '' : `: ${JSON.stringify(detail)}`}`;
}

function examine({ schema, value }: Check): Finding {
  try {
    const validate = compiled.get(schema) ?? compile(schema);
    if (value === undefined || validate(JSON.parse(value)) === true) return {};
    return { valueProblem: (validate.errors ?? []).slice(0, 3).map(describe).join('; ') };
  } catch (error) {
    return { schemaProblem: (error as Error).message };
  }
}

const port = parentPort as MessagePort;
port.on('message', (check: Check) => port.postMessage(examine(check)));
port.postMessage('ready');
