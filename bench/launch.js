// Node 20 cannot run TypeScript, so this bundles the benchmark and then runs it where there is no route out.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname } from 'node:path';
import { build } from 'rolldown';

const root = dirname(import.meta.dirname);
const args = process.argv.slice(2);

/** Modules find scripts and the checkout from where their source is. */
const keepSourceDirectories = {
  name: 'keep-source-directories',
  transform: (code, id) => code.replaceAll('import.meta.dirname', JSON.stringify(dirname(id))),
};

async function bundle(dir) {
  await build({
    cwd: import.meta.dirname,
    input: { prepare: 'prepare.ts', main: 'main.ts', stub: 'floor/stub.ts', leader: 'fleet/leader.ts' },
    platform: 'node',
    transform: { target: 'node20.19' },
    // The SDK runs as it was published.
    external: ['e2b', 'playwright-core', '@e2b/code-interpreter', 'ws', 'koffi', 'better-sqlite3'],
    resolve: {
      alias: {
        '#test-server': `${root}/test/support/server.ts`,
        '#test-support': `${root}/test/support`,
        '#test-cluster': `${root}/test/heavy/cluster/release.ts`,
      },
    },
    plugins: [keepSourceDirectories],
    output: { dir, entryFileNames: '[name].mjs', chunkFileNames: '[name]-[hash].mjs' },
  });
  symlinkSync(`${root}/node_modules`, `${dir}/node_modules`);
}

let child;
let interrupted = false;
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
  process.on(signal, () => {
    interrupted = true;
    child?.stdin.destroy();
  });
}

async function run(program, ...leading) {
  if (interrupted) return 130;
  child = spawn(program, [...leading, ...args], { stdio: ['pipe', 'inherit', 'inherit'] });
  const [status] = await once(child, 'exit');
  return status ?? 130;
}

const dir = mkdtempSync(`${tmpdir()}/stockade-bench-`);
try {
  await bundle(dir);
  // In a session of its own, Ctrl-C reaches none of its servers. It stops them in order once its input closes.
  process.exitCode =
    (await run(process.execPath, `${dir}/prepare.mjs`)) ||
    (await run(`${root}/scripts/isolated`, 'setsid', '--wait', 'node', `${dir}/main.mjs`));
} finally {
  rmSync(dir, { recursive: true });
}
