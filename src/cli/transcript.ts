import { terminalText } from '../core/terminal-text.ts';
import { terminalLines } from './shelves.ts';

type Fields = Record<string, unknown>;

const MAX_DEPTH = 8;
const MAX_OTHER_LENGTH = 200;

const isFields = (value: unknown): value is Fields => typeof value === 'object' && value !== null;
const plain = (value: unknown): string => (typeof value === 'string' ? value : (JSON.stringify(value) ?? ''));

/** A turn or a block of any of the three APIs. A guest wrote it, so it may be anything. */
function textsOf(value: unknown, depth = 0): string[] {
  if (value === null || value === undefined) return [];
  if (!isFields(value) || depth > MAX_DEPTH) return [plain(value)];
  const inner = (part: unknown): string[] => textsOf(part, depth + 1);
  if (Array.isArray(value)) return value.flatMap(inner);
  const call = isFields(value.function) ? value.function : value;
  if (typeof call.name === 'string' && (call.arguments ?? call.input) !== undefined)
    return [`[calls ${call.name}] ${plain(call.arguments ?? call.input)}`];
  const texts = ['thinking', 'summary', 'text', 'content', 'refusal', 'output', 'tool_calls'].flatMap((field) =>
    inner(value[field]),
  );
  if (texts.length === 0) return [`[${plain(value).slice(0, MAX_OTHER_LENGTH)}]`];
  return value.type === 'tool_result' || value.type === 'thinking' ? [`[${value.type}]`, ...texts] : texts;
}

/** The text is indented, so that none of it can pass for a heading. */
function section(heading: unknown, value: unknown): string {
  const text = terminalLines(textsOf(value).join('\n'));
  return `${terminalText(plain(heading).slice(0, 64))}:\n${text.replace(/^/gm, '  ')}`;
}

/** A request, and perhaps its reply, for people. */
export function transcript(request: Fields, reply?: unknown): string {
  const prompt = request.system ?? request.instructions;
  const turns = [request.messages ?? request.input ?? []].flat();
  const [choice] = isFields(reply) && Array.isArray(reply.choices) ? reply.choices : [];
  return [
    ...(prompt ? [section('system', prompt)] : []),
    ...turns.map((turn) => section(isFields(turn) ? (turn.role ?? turn.type) : 'user', turn)),
    ...(reply === undefined ? [] : [section('reply', isFields(choice) ? choice.message : reply)]),
  ].join('\n\n');
}
