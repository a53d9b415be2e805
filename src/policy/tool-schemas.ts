import { entriesWithin, isNestedPast, isObject } from '../core/json-shape.ts';
import { formatBytes, KiB } from '../core/units.ts';

const MAX_DEPTH = 64;
const MAX_BYTES = 128 * KiB;

/** Why a tool with this description and these schemas cannot be offered, if it cannot. */
export function definitionProblem(definition: { inputSchema: unknown; outputSchema?: unknown }): string | undefined {
  const { inputSchema, outputSchema } = definition;
  if (!isObject(inputSchema) || inputSchema.type !== 'object') return 'its schema does not have "type: object"';
  if (isNestedPast(definition, MAX_DEPTH)) return `its schema is nested more than ${MAX_DEPTH} deep`;
  if (Buffer.byteLength(JSON.stringify(definition)) > MAX_BYTES)
    return `its description and schemas have over ${formatBytes(MAX_BYTES)}`;
  for (const [key, value] of entriesWithin([inputSchema, outputSchema])) {
    if (/^\$(ref|dynamicRef|recursiveRef)$/.test(key) && typeof value === 'string' && !value.startsWith('#'))
      return `its schema has a ${key} to another document, which could change unseen`;
  }
  return undefined;
}
