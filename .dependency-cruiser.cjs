// Imports point down this table, never up. Within a row, folders do not import each other.
const ROWS = [
  ['main', 'cli', 'integrations'],
  ['client'],
  ['api'],
  ['retention', 'review'],
  ['archive', 'drain'],
  ['sessions', 'deployments'],
  ['templates', 'volumes', 'broker'],
  ['sandboxes'],
  ['catalogue', 'telemetry'],
  ['depot'],
  ['fleet'],
  ['link'],
  ['worker', 'access', 'setup', 'secrets', 'approvals', 'blobs'],
  ['gate', 'audit', 'config', 'jailer', 'guest'],
  ['policy', 'channel', 'store', 'dockerfile', 'kernels'],
  ['core'],
];

// The libraries that are bundled are dev dependencies too, so package.json does not tell these from them.
const FOR_TESTS = [
  ...['vitest', 'fast-check', 'playwright-core', 'puppeteer-core', 'axe-core', 'ws', 'typescript', 'rolldown'],
  ...['e2b', '@e2b', 'openai', '@anthropic-ai', '@cyclonedx'],
];

const folders = (names) => `^src/(${names.join('|')})/`;
const rule = (name, from, to) => ({ name, severity: 'error', from, to });

const layering = ROWS.flatMap((row, index) =>
  row.map((folder) => {
    const barred = ROWS.slice(0, index + 1)
      .flat()
      .filter((other) => other !== folder);
    // The CLI loads the launcher, and only when it is to start a server.
    const exception = folder === 'cli' ? { pathNot: '^src/main/launch\\.ts$' } : {};
    return rule(`layer-${folder}`, { path: folders([folder]) }, { path: folders(barred), ...exception });
  }),
);

module.exports = {
  forbidden: [
    ...layering,
    rule('known-folders', { path: '^src/', pathNot: folders(ROWS.flat()) }, {}),
    rule('launcher-on-demand', { path: '^src/cli/' }, { path: '^src/main/', dynamic: false }),
    rule(
      'no-store-in-root-or-guest',
      { path: folders(['jailer', 'guest', 'setup', 'worker', 'gate', 'link']) },
      { path: folders(['store']) },
    ),
    rule('no-channel-in-root', { path: folders(['jailer', 'setup']) }, { path: folders(['channel']) }),
    rule(
      'system-calls-in-ffi-files',
      { pathNot: '(\\.ffi|koffi-bundled)\\.ts$' },
      { path: '(node_modules/koffi/|core/libc\\.ffi)' },
    ),
    rule('policy-has-no-io', { path: folders(['policy']) }, { dependencyTypes: ['core'] }),
    rule('lean-agent', { path: folders(['guest']) }, { dependencyTypes: ['npm'], pathNot: 'node_modules/koffi/' }),
    rule(
      'no-test-packages',
      {},
      { path: `node_modules/(${FOR_TESTS.join('|')})/`, dependencyTypesNot: ['type-only', 'npm-peer'] },
    ),
    rule('no-cycles', {}, { circular: true, viaOnly: { dependencyTypesNot: ['type-only'] } }),
  ],
  options: {
    exclude: '\\.test\\.ts$',
    doNotFollow: 'node_modules',
    tsPreCompilationDeps: true,
    enhancedResolveOptions: { exportsFields: ['exports'], conditionNames: ['import', 'node', 'default'] },
  },
};
