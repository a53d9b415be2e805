import { type Command, Option } from 'commander';
import { ADMIN } from '../../client/api-client.ts';
import type { Config } from '../../config/config.ts';
import { terminalText } from '../../core/terminal-text.ts';
import type { Question } from '../../policy/explain.ts';
import type { Decision } from '../../policy/policy.ts';
import { say } from '../../setup/progress.ts';
import { configFile } from '../../setup/user-files.ts';
import { connect, runningClient, type ServerOptions } from '../find-server.ts';
import { parsePeriod, parseSandboxId } from '../option-values.ts';
import { print, printJson, printList } from '../output.ts';

interface Options extends ServerOptions {
  config?: string;
  policy?: string;
  sandbox?: string;
  project?: string;
  since?: number;
  json?: boolean;
}

async function readConfig(named: string | undefined, required?: true): Promise<Config> {
  const { loadConfig } = await import('../../config/load.ts');
  const file = configFile(named);
  return loadConfig(file.path, { required: required ?? file.required });
}

async function check(file: string | undefined, options: Options): Promise<void> {
  const { path, policies, defaultPolicy } = await readConfig(file ?? options.config, true);
  const { secretsNamedBy } = await import('../../policy/policy.ts');
  const rows = policies.map((policy) => ({
    id: policy.name,
    default: policy.name === defaultPolicy,
    rules: new Set(policy.network.map(({ label }) => label)).size,
    unmatched: policy.unmatched,
    previews: policy.previews,
    deploy: policy.deploy,
    callerMayAllow: [...policy.callerMayAllow, ...Object.keys(policy.callerPresets).map((name) => `preset:${name}`)],
    secrets: secretsNamedBy(policy),
  }));
  say(`${path} is valid`);
  printList(rows, options.json, '', {
    POLICY: (row) => row.id + (row.default ? ' (default)' : ''),
    RULES: (row) => String(row.rules),
    UNMATCHED: (row) => row.unmatched,
    PREVIEWS: (row) => row.previews,
    DEPLOY: (row) => row.deploy,
    SECRETS: (row) => row.secrets.join(',') || '-',
    'CALLER MAY ALLOW': (row) => row.callerMayAllow.join(',') || '-',
  });
}

/** A question about a policy is no reason to start a server. */
async function decisionOn(question: Question, options: Options): Promise<Decision> {
  const { config: file, policy, sandbox } = options;
  if (sandbox !== undefined || (file === undefined && runningClient(options))) {
    return (await connect(options)).call('POST', `${ADMIN}/policy/explain`, { json: { ...question, policy, sandbox } });
  }
  const config = await readConfig(file);
  const { findPolicy } = await import('../../access/policy-choice.ts');
  const { explain } = await import('../../policy/explain.ts');
  return explain(findPolicy(config, policy ?? config.defaultPolicy), {}, question);
}

async function explain(first: string, second: string | undefined, options: Options): Promise<void> {
  const decision = await decisionOn(
    second === undefined ? { target: first } : { method: first, target: second },
    options,
  );
  process.exitCode = decision.verdict === 'allow' ? 0 : 1;
  if (options.json) return printJson(decision);
  const { verdict, rule, reason, credential, via, answer } = decision;
  const source =
    credential &&
    ('secret' in credential
      ? `the secret ${credential.secret}`
      : 'audience' in credential
        ? 'an identity token'
        : "the registry's login");
  const lines = [
    `${verdict}: ${reason}`,
    `  rule: ${rule}`,
    source && `  adds: ${source}, as ${credential.as}`,
    via && `  via: ${via.host} port ${via.port}`,
    answer && `  the gate answers it itself, with ${answer.status}`,
  ];
  for (const line of lines) if (line) print(terminalText(line));
}

async function suggest(options: Options): Promise<void> {
  const query = { sandbox: options.sandbox, project: options.project, withinMs: options.since };
  const client = await connect(options);
  const { yaml, empty } = await client.call<{ yaml: string; empty: boolean }>('GET', `${ADMIN}/policy/suggestion`, {
    query,
  });
  if (empty) say('nothing was reached or denied in that time');
  print(yaml.trimEnd().split('\n').map(terminalText).join('\n'));
}

export function addPolicy(program: Command): void {
  const policy = program.command('policy').description('check, question and draft policies');
  policy
    .command('check')
    .description('validate a config file and list its policies; it needs no server')
    .argument('[file]', 'default: ~/.config/stockade/stockade.yaml')
    .addOption(new Option('--config <file>').hideHelp())
    .option('--json', 'as JSON')
    .action(check);
  policy
    .command('explain')
    .description('say whether a request, a connection or deploying is allowed, and why; exits with 0 only if it is')
    .usage('[options] [METHOD] <url, host[:port] or "deploy">')
    .argument('<target>')
    .argument('[target-after-method]')
    .option('--policy <name>', 'under this policy (default: the default one)')
    .addOption(
      new Option('--sandbox <id>', "as this running sandbox, with its caller's lists")
        .argParser(parseSandboxId)
        .conflicts(['policy', 'config']),
    )
    .option('--config <file>', 'ask this file, and no server')
    .option('--json', 'as JSON')
    .action(explain);
  policy
    .command('suggest')
    .description('draft the narrowest rules for what was reached or denied')
    .option('--sandbox <id>', 'by this sandbox, also after its end', parseSandboxId)
    .option('--project <name>', "by this project's sandboxes (default: this key's)")
    .option('--since <duration>', "how far back to look (default: 7d, or a sandbox's whole life)", parsePeriod)
    .action(suggest);
}
