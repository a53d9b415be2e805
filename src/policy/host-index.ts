import { type Host, isAddress } from '../core/hostname.ts';
import { entryOf } from './memo.ts';

/** The 32 or 128 binary digits of an address in its canonical spelling. */
export function bitsOf(address: string): string {
  const binary = (parts: string[], radix: number, width: number): string =>
    parts.map((part) => Number.parseInt(part, radix).toString(2).padStart(width, '0')).join('');
  if (!address.includes(':')) return binary(address.split('.'), 10, 8);
  const [head = '', tail = ''] = address.split('::').map((half) => (half ? binary(half.split(':'), 16, 16) : ''));
  return head.padEnd(128 - tail.length, '0') + tail;
}

/** Whether a pattern is an address or a range. */
export function isNumeric(pattern: string): boolean {
  return pattern.includes('/') || isAddress(pattern as Host);
}

/** The labels or bits of a host or pattern, widest first. A last `*` stands for one or more further steps. */
function stepsOf(pattern: string): ArrayLike<string> {
  if (pattern === '*') return '*';
  if (!isNumeric(pattern)) return `${pattern}.name`.split('.').reverse();
  const [address = '', length] = pattern.split('/');
  const bits = bitsOf(address);
  return (bits.length === 32 ? '4' : '6') + (length === undefined ? bits : `${bits.slice(0, Number(length))}*`);
}

interface Node<T> {
  next?: Map<string, Node<T>>;
  value?: T;
}

/** Values by name, `*.name`, `*`, address or range. The cost of a search depends on the host alone. */
export class HostIndex<T> {
  readonly #root: Node<T> = {};

  /** The value of just this pattern, which is made if there is none. */
  at(pattern: string, make: () => T): T {
    let node = this.#root;
    for (const step of Array.from(stepsOf(pattern))) {
      node.next ??= new Map();
      node = entryOf(node.next, step, () => ({}));
    }
    node.value ??= make();
    return node.value;
  }

  /** The values of the patterns that hold all of a host, or of another pattern. The narrowest comes first. */
  covering(pattern: string): T[] {
    const found: T[] = [];
    const steps = stepsOf(pattern);
    let node: Node<T> | undefined = this.#root;
    for (let index = 0; node && index < steps.length; index++) {
      const step = steps[index] as string;
      const wider = step === '*' ? undefined : node.next?.get('*')?.value;
      if (wider !== undefined) found.push(wider);
      node = node.next?.get(step);
    }
    if (node?.value !== undefined) found.push(node.value);
    return found.reverse();
  }
}
