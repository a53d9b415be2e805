import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { hostView } from '../../src/config/host-view.ts';
import { scratchDirectory } from './scratch.ts';

/** A host that has these files and variables and no others. Its home is /home/me, and its Node is in /opt/node. */
export function fakeHost(files = {}, env = {}) {
  const root = scratchDirectory();
  for (const [name, text] of Object.entries(files)) {
    const path = root + name.replace(/^~/, '/home/me');
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, text);
  }
  return { ...hostView({ HOME: '/home/me', ...env }, root), nodePrefix: '/opt/node', root };
}
