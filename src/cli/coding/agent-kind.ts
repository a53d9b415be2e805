/** How one session's agent is to be set up. */
export interface Settings {
  /** Empty: the user types it. */
  prompt: string;
  isInteractive: boolean;
  model: string;
  /** Whether the model is another provider's than the agent's own. */
  isForeignModel: boolean;
  hasTools: boolean;
}

/** All that differs between coding agents. */
export interface AgentKind {
  program: string;
  title: string;
  npmPackage: string;
  /** The one that is tested with the gateway. */
  version: string;
  /** The agent's own default can be newer than the price list, and would then be refused under a budget. */
  model: string;
  /** Also the name of the API that it speaks. */
  provider: 'anthropic' | 'openai';
  keyVariable: string;
  /** Below the home. */
  conversations: string;
  env(settings: Settings): Record<string, string>;
  /** By their paths below the home. `trusted` are the directories that it works in. */
  files(settings: Settings, trusted: string[]): Record<string, string>;
  /** With no prompt, which goes at the end. */
  command(settings: Settings, continues: boolean): string[];
}

/** A tool that a person must approve may wait this long. */
export const TOOL_TIMEOUT_SECONDS = 3600;
