import { BROKER } from '../../core/host-paths.ts';
import { type AgentKind, type Settings, TOOL_TIMEOUT_SECONDS } from './agent-kind.ts';

const TOOLS = `[mcp_servers.stockade]
url = "${BROKER.url}/mcp"
bearer_token_env_var = "SESSION_TOKEN"
tool_timeout_sec = ${TOOL_TIMEOUT_SECONDS}
`;

/** JSON's strings are TOML's too. Codex's own provider would try a WebSocket first, and compress its requests. */
const configOf = ({ model, hasTools }: Settings, trusted: string[]): string => `model_provider = "stockade"
model = ${JSON.stringify(model)}
approval_policy = "never"
sandbox_mode = "danger-full-access"
web_search = "disabled"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false

[features]
apps = false
plugins = false
image_generation = false
daemon_auto_start = false

[model_providers.stockade]
name = "Stockade"
base_url = "${BROKER.url}/openai/v1"
env_key = "SESSION_TOKEN"
wire_api = "responses"

${trusted.map((path) => `[projects.${JSON.stringify(path)}]\ntrust_level = "trusted"\n`).join('')}
${hasTools ? TOOLS : ''}`;

export const CODEX: AgentKind = {
  program: 'codex',
  title: 'Codex',
  npmPackage: '@openai/codex',
  version: '0.177.4',
  model: 'gpt-6-astra',
  provider: 'openai',
  keyVariable: 'OPENAI_API_KEY',
  conversations: '.codex/sessions',
  env: () => ({}),
  files: (settings, trusted) => ({ '.codex/config.toml': configOf(settings, trusted) }),
  command: ({ isInteractive }, continues) => [
    ...(isInteractive ? ['codex'] : ['codex', 'exec', '--skip-git-repo-check']),
    ...(continues ? ['resume', '--last'] : []),
    '--dangerously-bypass-approvals-and-sandbox',
  ],
};
