import { terminalText } from '../../core/terminal-text.ts';
import type { Guarantee, Layer, Review } from '../../review/shapes.ts';
import { checkLabel, findingLabel, KINDS, QUESTIONS, summaryOf } from './review-text.ts';

const STATUSES: Record<Guarantee['status'], string> = { passed: 'passed', failed: '**FAILED**', 'not-run': 'not run' };

/** Anybody's text, which can then start no markup, link or new cell. */
function plain(text: string): string {
  return terminalText(text).replace(/[\\`*_[\]<>|&~$@]|:(?=\/\/)|(?<=www)\./gi, '\\$&');
}

function table(heads: string[], rows: string[][]): string[] {
  if (rows.length === 0) return [];
  return [...[heads, heads.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`), ''];
}

function layerLines(layer: Layer): string[] {
  return [
    `### ${layer.name}`,
    '',
    ...Object.entries(QUESTIONS).map(
      ([key, label]) => `- **${label}:** ${plain(layer[key as keyof typeof QUESTIONS])}`,
    ),
    '',
    ...table(
      ['Check', 'Result', 'Found'],
      layer.checks.map((check) => [check.id, checkLabel(check), check.found].map(plain)),
    ),
    ...table(
      ['Finding', 'Result', 'Kind', 'Problem', 'Fix', 'Accepted because'],
      layer.findings.map((finding) => {
        const { id, kind, problem, fix, accepted = '' } = finding;
        return [id, findingLabel(finding), KINDS[kind], problem, fix, accepted].map(plain);
      }),
    ),
  ];
}

function guaranteeLines({ guarantees }: Review): string[] {
  const count = (wanted: Guarantee['status']): number => guarantees.filter(({ status }) => status === wanted).length;
  return [
    `${count('passed')} passed, ${count('failed')} failed and ${count('not-run')} were not run on this host.`,
    '"Passed" means that this review probed it here. The last column names the test that holds it in',
    "Stockade's own suite, which a review does not run.",
    '',
    ...[...new Set(guarantees.map(({ section }) => section))].flatMap((name) => [
      `### ${plain(name)}`,
      '',
      ...table(
        ['Guarantee', 'Result', 'Evidence', 'Test'],
        guarantees
          .filter(({ section }) => section === name)
          .map(({ promise, status, evidence, test }) => [
            plain(promise.replaceAll('`', '')),
            STATUSES[status],
            plain(evidence),
            plain(test),
          ]),
      ),
    ]),
  ];
}

/** Markdown, which also reads as plain text. */
export function reviewReport(review: Review): string {
  const { policy, tier, template, startedAt, hostname, versions, configSha256, sandboxes, auditHead } = review;
  const facts = {
    ...{ Policy: policy, Tier: tier, Template: template, Host: hostname, Time: startedAt },
    'Config (SHA-256)': configSha256,
    Sandboxes: sandboxes.join(', '),
    'Audit head afterwards': `${auditHead.seq}:${auditHead.hash}`,
  };
  const pairs = (record: Record<string, string>): string[][] => Object.entries(record).map((pair) => pair.map(plain));
  return [
    `# Stockade review of the policy ${plain(policy)}`,
    '',
    summaryOf(review),
    '',
    ...table(['Of', 'Value'], pairs(facts)),
    ...table(['Part', 'Version'], pairs(versions)),
    '## Layers',
    '',
    ...review.layers.flatMap(layerLines),
    '## Guarantees',
    '',
    ...guaranteeLines(review),
  ].join('\n');
}
