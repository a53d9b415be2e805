import type { ToolReport } from '../broker/tools/review.ts';
import { isObject } from '../core/json-shape.ts';
import { markedRows, ownRows } from './request-text.ts';

/** One line for each value, with the whole way to it, so that a line means the same wherever it stands. */
function* linesOf(value: unknown, path = ''): Generator<string> {
  const entries = typeof value === 'object' && value !== null ? Object.entries(value) : [];
  if (entries.length === 0) yield `${path}: ${JSON.stringify(value)}`;
  for (const [key, inner] of entries) {
    const step = /^[a-z_$][\w$-]*$/i.test(key)
      ? `${path && '.'}${key}`
      : `[${isObject(value) ? JSON.stringify(key) : key}]`;
    yield* linesOf(inner, path + step);
  }
}

/** A tool's definition, in rows that are safe on a terminal. `-` is only in the pinned one, and `+` only in the offered one. */
export function* toolRows(tool: ToolReport['tools'][number], columns: number): Generator<string> {
  const { id, state, agentName, problem, pinned, offered } = tool;
  yield* ownRows(`${id} is ${state}${problem ? `: ${problem}` : ''}. Agents know it as ${agentName}.`, columns);
  const before = new Set(pinned ? linesOf(pinned) : []);
  const after = new Set(offered ? linesOf(offered) : []);
  const removed = [...before].filter((line) => !after.has(line));
  const isAdded = (line: string): boolean => state !== 'configured' && !before.has(line);
  if (state === 'changed' && removed.length === 0 && ![...after].some(isAdded))
    yield* ownRows('Its server offered something else before, and now offers this again.', columns);
  for (const line of removed) yield* markedRows('-', line, columns);
  for (const line of after) yield* markedRows(isAdded(line) ? '+' : ' ', line, columns);
}
