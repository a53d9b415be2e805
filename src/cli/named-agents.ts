import type { Command } from 'commander';
import type { NamedAgent } from './sessions/run-agent.ts';

/** What `agent run NAME` means. Each is loaded when it is named. */
export const NAMED_AGENTS: Record<string, () => Promise<NamedAgent>> = {};

export function addNamedAgentOptions(_command: Command): void {}
