import { BROKER } from '../../core/host-paths.ts';
import { type AgentKind, TOOL_TIMEOUT_SECONDS } from './agent-kind.ts';

/** Claude Code asks a person about each new ANTHROPIC_API_KEY, and each sandbox has a new one. */
const AS_BEARER = ['sh', '-c', 'ANTHROPIC_AUTH_TOKEN=$SESSION_TOKEN exec env -u ANTHROPIC_API_KEY "$0" "$@"'];
const MODEL = 'claude-opus-5-5';

export const CLAUDE: AgentKind = {
  program: 'claude',
  title: 'Claude Code',
  npmPackage: '@anthropic-ai/claude-code',
  version: '2.1.358',
  model: MODEL,
  provider: 'anthropic',
  keyVariable: 'ANTHROPIC_API_KEY',
  conversations: '.claude/projects',
  env: ({ model, isForeignModel }) => ({
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: '1',
    CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: '1',
    DISABLE_AUTOUPDATER: '1',
    DISABLE_INSTALLATION_CHECKS: '1',
    // Without it, root may not skip the permission prompts.
    IS_SANDBOX: '1',
    MCP_TOOL_TIMEOUT: String(TOOL_TIMEOUT_SECONDS * 1000),
    ANTHROPIC_MODEL: model,
    // It takes these for sub-agents and lesser jobs, whatever its main model is.
    ANTHROPIC_DEFAULT_OPUS_MODEL: isForeignModel ? model : MODEL,
    ...(isForeignModel && { ANTHROPIC_DEFAULT_SONNET_MODEL: model, ANTHROPIC_DEFAULT_HAIKU_MODEL: model }),
  }),
  files: ({ hasTools }, trusted) => ({
    '.claude/settings.json': JSON.stringify({
      permissions: { defaultMode: 'bypassPermissions', deny: ['WebSearch'] },
      skipDangerousModePermissionPrompt: true,
      skipWebFetchPreflight: true,
    }),
    '.claude.json': JSON.stringify({
      hasCompletedOnboarding: true,
      projects: Object.fromEntries(trusted.map((path) => [path, { hasTrustDialogAccepted: true }])),
      mcpServers: hasTools
        ? {
            stockade: {
              type: 'http',
              url: `${BROKER.url}/mcp`,
              headers: { Authorization: `Bearer \${SESSION_TOKEN}` },
            },
          }
        : {},
    }),
  }),
  command: ({ isInteractive }, continues) => [
    ...(isInteractive ? [...AS_BEARER, 'claude'] : ['claude', '-p']),
    '--dangerously-skip-permissions',
    ...(continues ? ['--continue'] : []),
  ],
};
