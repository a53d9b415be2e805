import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { promisify } from 'node:util';
import type { Backend, PluginApi, SandboxSdk } from './sdk.ts';

/** What `stockade openclaw plugin` writes down. */
export interface Installation {
  /** Stockade's CLI, with its own Node, which may be older than OpenClaw's. */
  cli: [string, ...string[]];
  /** Keeps two OpenClaws on one server apart. */
  directory: string;
}

function backendOf(sdk: SandboxSdk, { cli, directory }: Installation, config: PluginApi['pluginConfig'] = {}): Backend {
  const { policy = 'default', template = 'base', dataDir, pauseAfterSeconds = 1800 } = config;
  const [program, ...entry] = cli;
  const server = dataDir ? [`--data-dir=${dataDir}`] : [];
  const terms = `${policy} on ${template}`;
  const opening = new Map<string, Promise<string>>();

  const ask = (verb: string, ...args: string[]): Promise<string> =>
    promisify(execFile)(program, [...entry, 'openclaw', 'backend', verb, ...server, '--', ...args]).then(
      ({ stdout }) => stdout.trim(),
      (cause: Error & { stderr?: string }) => Promise.reject(new Error(cause.stderr?.trim() || cause.message)),
    );

  /** Turns that begin together must not make a sandbox each. */
  function open(runtime: string): Promise<string> {
    const sandbox =
      opening.get(runtime) ??
      ask('open', runtime, terms, policy, template, String(pauseAfterSeconds)).finally(() => opening.delete(runtime));
    opening.set(runtime, sandbox);
    return sandbox;
  }

  return {
    async factory(params) {
      const hash = createHash('sha256').update(`${directory}\0${params.scopeKey}`).digest('hex');
      const runtimeId = `openclaw-${hash.slice(0, 20)}`;
      const sandbox = await open(runtimeId);
      const session = sdk.createRemoteShellSandboxSession({
        buildCommand: ({ remoteCommand, tty }) => ({
          argv: [...cli, 'exec', ...server, ...(tty ? ['--tty'] : []), sandbox, '/bin/sh', '-c', remoteCommand],
          env: process.env,
        }),
      });
      return sdk.createRemoteShellSandboxBackend(params, {
        runtimeId,
        configLabel: terms,
        configLabelKind: 'Policy',
        createSession: async () => session,
      });
    },
    manager: {
      async describeRuntime({ entry }) {
        const actual = await ask('terms', entry.containerName);
        return { running: actual !== '', actualConfigLabel: actual || undefined, configLabelMatch: actual === terms };
      },
      removeRuntime: async ({ entry }) => void (await ask('remove', entry.containerName)),
    },
  };
}

/** An OpenClaw plugin that adds the sandbox backend `stockade`. OpenClaw lends its SDK only to a plugin's own files. */
export function stockadePlugin(sdk: SandboxSdk, installation: Installation) {
  return {
    id: 'stockade',
    name: 'Stockade',
    register(api: PluginApi): void {
      if (api.registrationMode !== 'full') return;
      const unregister = sdk.registerSandboxBackend('stockade', backendOf(sdk, installation, api.pluginConfig));
      api.lifecycle.registerRuntimeLifecycle({
        id: 'stockade-backend',
        cleanup({ reason, sessionKey, runId }) {
          if ((sessionKey ?? runId) === undefined && ['disable', 'restart'].includes(reason)) unregister();
        },
      });
    },
  };
}
