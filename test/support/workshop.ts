import { mkdirSync } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import { afterAll, beforeAll, onTestFinished, vi } from 'vitest';
import { parseConfig } from '../../src/config/load.ts';
import { FIRST_PROJECT } from '../../src/core/roles.ts';
import { GiB } from '../../src/core/units.ts';
import { compose } from '../../src/main/compose.ts';
import { useServer } from './fixtures.ts';

// Outside a build, SQLite's addon lies in its package.
vi.mock('../../src/store/store.ts', async (original) => {
  const store = await original();
  return { ...store, openStore: (path) => store.openStore(path) };
});

/** A server's services in this process, on the jailer of a server that has nothing else to do. */
export function useWorkshop(configText = '') {
  const server = useServer({ config: 'pools: []' });
  const { signal } = new AbortController();
  const project = FIRST_PROJECT;
  let composed;
  beforeAll(async () => {
    const stateDir = `${server.home}/workshop`;
    mkdirSync(stateDir);
    const config = parseConfig(`pools: []\n${configText}`, server.configPath);
    const settings = { instance: server.instance, stateDir, config, operatorKeyHashes: [], seam: 'direct' };
    composed = await compose(settings, console.error, () => {});
  });
  afterAll(() => composed.close(true));

  const stack = (image, { layer, release }) => {
    onTestFinished(release);
    return { ...image, layers: [...image.layers, layer] };
  };
  return {
    server,
    project,
    signal,
    get services() {
      return composed.services;
    },
    get base() {
      return { base: composed.services.builtIns.current().get('base'), layers: [] };
    },
    /** A workbench for one test. */
    async open(image, more) {
      const bench = await composed.services.workbenches.open({ project, purpose: 'a test', image, signal, ...more });
      onTestFinished(() => bench.close());
      const run = async (user, cmd, ...args) => {
        let output = '';
        const { code } = await bench.run(
          { user, config: { cmd, args, envs: {} } },
          (_, bytes) => void (output += bytes),
        );
        if (code !== 0) throw new Error(`It exited with ${code}: ${output}`);
        return output;
      };
      return {
        run,
        call: (operation, request) => bench.call(operation, request),
        /** As E2B's clients run a command. */
        sh: (script, user = 'root') => run(user, '/bin/bash', '-l', '-c', script),
        ask: async (operation, request = {}) => (await bench.call(operation, request)).result(),
        feed: async (operation, request, bytes) =>
          (await bench.call(operation, { maxBytes: GiB, ...request })).upload([bytes]),
        commit: async () => stack(image, await bench.commit()),
      };
    },
    pack: (image) => buffer(composed.services.layerArchives.pack(project, { layer: image.layers.at(-1) }, signal)),
    async unpack(under, bytes, format = 'oci', more = {}) {
      const input = Buffer.isBuffer(bytes) ? [bytes] : bytes;
      const options = { format, maxBytes: GiB, ...more };
      return stack(under, await composed.services.layerArchives.unpack(project, under, input, options, signal));
    },
  };
}
