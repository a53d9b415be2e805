import { existsSync, mkdirSync, renameSync, writeFileSync } from 'node:fs';

/** OpenClaw fills these in at each start, so the file holds no token, and follows a change of model. */
const variable = (name: string): string => `\${${name}}`;

const MODEL = variable('STOCKADE_MODEL');

const CONFIG = {
  gateway: {
    mode: 'local',
    // The deployment's token is asked for before a request gets here.
    auth: { mode: 'none' },
    http: { endpoints: { chatCompletions: { enabled: true } } },
  },
  update: { checkOnStart: false },
  agents: { defaults: { model: { primary: `stockade/${MODEL}` } } },
  models: {
    mode: 'replace',
    catalogRefresh: { enabled: false },
    providers: {
      stockade: {
        api: 'openai-completions',
        baseUrl: `${variable('CONTROL_PLANE_URL')}/openai/v1`,
        apiKey: variable('SESSION_TOKEN'),
        models: [{ id: MODEL, name: MODEL, contextWindow: 65_536, maxTokens: 8192 }],
      },
    },
  },
};

/** From then on the file is its owner's. */
export function writeFirstConfig(stateDir: string): void {
  const path = `${stateDir}/openclaw.json`;
  if (existsSync(path)) return;
  mkdirSync(stateDir, { recursive: true, mode: 0o700 });
  writeFileSync(`${path}.new`, `${JSON.stringify(CONFIG, null, 2)}\n`, { mode: 0o600, flush: true });
  renameSync(`${path}.new`, path);
}
