/** What the plugin uses of `openclaw/plugin-sdk/sandbox`, which is published without types. */
export interface SandboxSdk {
  registerSandboxBackend(id: string, backend: Backend): () => void;
  createRemoteShellSandboxBackend(
    params: BackendParams,
    options: { runtimeId: string; configLabel: string; configLabelKind: string; createSession(): Promise<unknown> },
  ): Promise<unknown>;
  createRemoteShellSandboxSession(options: {
    buildCommand(request: { remoteCommand: string; tty?: boolean }): { argv: string[]; env: NodeJS.ProcessEnv };
  }): unknown;
}

export interface BackendParams {
  /** Names the agent or the session that has this sandbox. */
  scopeKey: string;
}

interface Registered {
  entry: { containerName: string };
}

export interface Backend {
  factory(params: BackendParams): Promise<unknown>;
  manager: {
    describeRuntime(
      runtime: Registered,
    ): Promise<{ running: boolean; actualConfigLabel?: string; configLabelMatch: boolean }>;
    removeRuntime(runtime: Registered): Promise<void>;
  };
}

export interface PluginApi {
  registrationMode: string;
  /** OpenClaw has checked it against the manifest's schema. */
  pluginConfig?: { policy?: string; template?: string; dataDir?: string; pauseAfterSeconds?: number };
  lifecycle: {
    registerRuntimeLifecycle(hook: {
      id: string;
      cleanup(event: { reason: string; sessionKey?: string; runId?: string }): void;
    }): void;
  };
}
