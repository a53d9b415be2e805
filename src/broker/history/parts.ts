import { hash } from 'node:crypto';

/**
 * JSON is stored as a tree of parts that are named by their content, so that nothing is stored twice. A reference is
 * a part's id or, for a short value, the JSON itself. JSON holds no line feed, which therefore joins a part's pieces.
 */
export type Reference = string;

/** The first character of an id, which begins no JSON. */
const STRING = '$';
const VALUE = '#';
const LIST = '@';

const MAX_INLINE = 48;
const MIN_SHARED_STRING = 200;
const MAX_STRINGS_PER_VALUE = 256;
const FAN_OUT = { min: 2, usual: 8, max: 32 };

export interface Part {
  id: string;
  /** Greater than that of all that it refers to. */
  height: number;
  /** It is put off, since most parts turn out to be stored already. */
  open(): { text: string; children: Part[] };
}

export type Node = Part | Reference;

export const referenceTo = (node: Node): Reference => (typeof node === 'string' ? node : node.id);
export const isPart = (node: Node): node is Part => typeof node !== 'string';
export const isId = (reference: Reference): boolean => [STRING, VALUE, LIST].includes(reference.charAt(0));

/** Cuts JSON so that every second piece is a long string, with its quotes. */
function splitAtStrings(json: string): string[] {
  const minLength = Math.max(MIN_SHARED_STRING, json.length / MAX_STRINGS_PER_VALUE);
  const pieces: string[] = [];
  let taken = 0;
  for (let start = json.indexOf('"'); start !== -1; ) {
    let end = start + 1;
    while (json[end] !== '"') end += json[end] === '\\' ? 2 : 1;
    if (++end - start >= minLength) {
      pieces.push(json.slice(taken, start), json.slice(start, end));
      taken = end;
    }
    start = json.indexOf('"', end);
  }
  return [...pieces, json.slice(taken)];
}

/** Makes the parts of one history. Its key salts their ids, which so tell nothing once it is gone. */
export class PartMaker {
  /** Of all the JSON that it has been given. */
  characters = 0;
  readonly #salt: string;

  constructor(salt: string) {
    this.#salt = salt;
  }

  digest(text: string): string {
    return hash('sha256', this.#salt + text, 'base64url').slice(0, 16);
  }

  /** Long strings are parts of their own: a message that comes back in another shape costs only that shape. */
  value(value: unknown): Node {
    const json = JSON.stringify(value);
    this.characters += json.length + 1;
    if (json.length <= MAX_INLINE) return json;
    return {
      id: VALUE + this.digest(json),
      height: 1,
      open: () => joined(splitAtStrings(json).map((piece, index) => (index % 2 ? this.#string(piece) : piece))),
    };
  }

  /**
   * Items are grouped where their content says, not their position. So a list that differs from an earlier one at its
   * end, its start or its middle shares all but a few groups with it.
   */
  list(items: unknown[]): Part {
    let nodes = items.map((item) => this.value(item));
    for (let height = 2; ; height++) {
      const groups: Node[][] = [[]];
      for (const [index, node] of nodes.entries()) {
        const { length } = groups.at(-1) as Node[];
        const isFull = length === FAN_OUT.max || (length >= FAN_OUT.min && this.#endsGroup(nodes[index - 1] as Node));
        if (isFull) groups.push([]);
        groups.at(-1)?.push(node);
      }
      nodes = groups.map((group): Part => {
        const content = joined(group);
        return { id: LIST + this.digest(content.text), height, open: () => content };
      });
      if (nodes.length === 1) return nodes[0] as Part;
    }
  }

  #string(text: string): Part {
    return { id: STRING + this.digest(text), height: 0, open: () => ({ text, children: [] }) };
  }

  #endsGroup(node: Node): boolean {
    const digest = isPart(node) ? node.id : this.digest(node);
    return digest.charCodeAt(1) % FAN_OUT.usual === 0;
  }
}

function joined(nodes: Node[]): ReturnType<Part['open']> {
  return { text: nodes.map(referenceTo).join('\n'), children: nodes.filter(isPart) };
}

/** The ids that a stored part refers to. */
export function childrenOf(id: string, text: string): string[] {
  if (id.startsWith(STRING)) return [];
  return text.split('\n').filter((piece, index) => (id.startsWith(LIST) ? isId(piece) : index % 2 === 1));
}

export type TextOf = (id: string) => string;

export function jsonOf(reference: Reference, textOf: TextOf): string {
  if (!isId(reference)) return reference;
  const pieces = textOf(reference).split('\n');
  return pieces.map((piece, index) => (index % 2 ? textOf(piece) : piece)).join('');
}

/** The references of a list's items. Equal items have equal references. */
export function itemsOf(list: Reference, textOf: TextOf, items: Reference[] = []): Reference[] {
  for (const entry of textOf(list).split('\n')) {
    if (entry.startsWith(LIST)) itemsOf(entry, textOf, items);
    else if (entry !== '') items.push(entry);
  }
  return items;
}
