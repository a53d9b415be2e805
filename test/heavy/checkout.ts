import { cpSync } from 'node:fs';
import { resolve } from 'node:path';

export const CHECKOUT = resolve(import.meta.dirname, '../..');

const LEFT_OUT = ['.git', 'node_modules', 'dist'].map((name) => `${CHECKOUT}/${name}`);

/** Copies the checkout as it was before anything was installed or built in it. */
export function copyCheckout(to: string): void {
  cpSync(CHECKOUT, to, { recursive: true, filter: (path) => !LEFT_OUT.includes(path) });
}
