import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { clip } from '../../audit/event.ts';
import type { JsonObject } from '../../core/json-shape.ts';
import { Semaphore } from '../../core/semaphore.ts';
import { formatDuration } from '../../core/units.ts';
import { oncePer } from '../../policy/memo.ts';
import type { Check, Finding } from './schema-worker.ts';

const TIMEOUT_MS = 2000;
const IDLE_MS = 60_000;
const HEAP_MIB = 256;
const OPENS = ['additionalProperties', 'unevaluatedProperties'];
const COMPOSES = ['allOf', 'anyOf', 'oneOf', 'if', '$ref', 'dependencies', 'dependentSchemas'];

/** An argument that a schema does not mention is one that no operator has seen, so it needs the schema's leave. */
function closed(schema: JsonObject): JsonObject {
  if (OPENS.some((key) => key in schema)) return schema;
  return {
    ...schema,
    [COMPOSES.some((key) => key in schema) ? 'unevaluatedProperties' : 'additionalProperties']: false,
  };
}

/** Checks on a thread that can be ended, since a pattern or a web of references can take any time and memory. */
export class SchemaChecker {
  readonly #turns = new Semaphore(1);
  /** Each asker has one check in the queue, so that none can keep the others out. */
  readonly #turnsOf = oncePer((_asker: object) => new Semaphore(1));
  #worker: Worker | undefined;
  #idle: NodeJS.Timeout | undefined;

  /** `value` is JSON. Without one, only the schema is checked. */
  check(asker: object, schema: JsonObject, value?: string, signal?: AbortSignal): Promise<Finding> {
    return this.#turnsOf(asker).run(() => {
      signal?.throwIfAborted();
      return this.#turns.run(() => this.#run({ schema: JSON.stringify(closed(schema)), value }));
    });
  }

  async close(): Promise<void> {
    clearTimeout(this.#idle);
    const worker = this.#worker;
    this.#worker = undefined;
    await worker?.terminate();
  }

  async #run(check: Check): Promise<Finding> {
    clearTimeout(this.#idle);
    this.#worker ??= await start();
    this.#worker.postMessage(check);
    try {
      const [finding] = await once(this.#worker, 'message', { signal: AbortSignal.timeout(TIMEOUT_MS) });
      this.#idle = setTimeout(() => void this.close(), IDLE_MS).unref();
      return Object.fromEntries(Object.entries<string>(finding).map(([key, text]) => [key, clip(text, 600)]));
    } catch {
      await this.close();
      const problem = `the check took over ${formatDuration(TIMEOUT_MS)} or ${HEAP_MIB} MiB`;
      return check.value === undefined ? { schemaProblem: problem } : { valueProblem: problem };
    }
  }
}

async function start(): Promise<Worker> {
  const options = { env: {}, execArgv: [], resourceLimits: { maxOldGenerationSizeMb: HEAP_MIB } };
  const worker = new Worker(`${import.meta.dirname}/schema-worker.mjs`, options).on('error', () => {});
  await once(worker, 'message');
  return worker;
}
