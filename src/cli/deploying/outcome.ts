import type { Deployment } from '../../core/deployment-api.ts';
import { terminalText } from '../../core/terminal-text.ts';
import { programName } from '../../setup/called-as.ts';
import { say } from '../../setup/progress.ts';
import type { ServerOptions } from '../find-server.ts';
import { print, printJson, shellWord } from '../output.ts';

export interface OutputOptions extends ServerOptions {
  json?: boolean;
}

export function sayLines(...lines: string[]): void {
  say(lines.map(terminalText).join('\n  '));
}

/** A line that works if it is pasted. */
function commandLine(verb: string, name: string, { dataDir }: ServerOptions): string {
  const program = programName().split(/(?<=^npx) /);
  return [...program, 'deployments', verb, name, ...(dataDir ? ['--data-dir', dataDir] : [])].map(shellWord).join(' ');
}

/** The token itself is not printed, since a deploy's output often ends up in a log. */
function waysToTry(
  { name, url, label, access, version }: Deployment,
  apiUrl: string,
  options: ServerOptions,
): string[] {
  const token = `-H "E2B-Traffic-Access-Token: $(${commandLine('token', name, options)})"`;
  if (access === 'none') return [`nothing can reach it: the policy "${version.policy}" has  previews: none`];
  if (!url)
    return [
      'this server has no --preview-domain. To try it:',
      `curl -H 'Stockade-Deployment: ${label}' ${token} ${apiUrl}`,
    ];
  if (access === 'public') return ['it is public. To try it:', `curl ${url}`];
  return [
    'it needs its token, or a link for a browser. To try it:',
    `curl ${token} ${url}`,
    commandLine('open', name, options),
  ];
}

/** The address alone goes to stdout. */
export function showOutcome(deployment: Deployment, apiUrl: string, options: OutputOptions): void {
  if (options.json) printJson(deployment);
  else if (deployment.url) print(deployment.url);
  if (!options.json) sayLines(...waysToTry(deployment, apiUrl, options));
}
