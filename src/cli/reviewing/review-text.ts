import { terminalText } from '../../core/terminal-text.ts';
import { listed } from '../../policy/wording.ts';
import type { Check, Finding, Layer, Review } from '../../review/shapes.ts';

const LABEL_WIDTH = 16;
const CHECK_LABELS: Record<Check['status'], string> = {
  passed: 'passed',
  failed: 'FAILED',
  read: 'read',
  'not-run': 'not run',
};

export const QUESTIONS = {
  ifItFails: 'If it fails',
  whatStopsThemNext: 'Next defence',
  howYouWouldKnow: "You'd know by",
};
export const KINDS: Record<Finding['kind'], string> = {
  'nothing-behind': 'nothing behind it',
  'too-wide': 'too wide',
  host: 'host',
};

export const checkLabel = ({ status }: Check): string => CHECK_LABELS[status];

export function findingLabel({ accepted, severity }: Finding): string {
  return accepted ? 'accepted' : severity === 'fail' ? 'FAILED' : 'note';
}

/** Every line but the first is indented, so no text can pass for a label. */
function hanging(label: string, text: string, width: number, indent = LABEL_WIDTH + 1): string[] {
  const lines: string[] = [];
  // What follows two spaces is YAML, which stays on one line if it can.
  const [prose = '', ...rest] = terminalText(text).split('  ');
  const yaml = rest.join(' ');
  const words = [...prose.split(' '), ...(yaml.length < width - indent ? [yaml && ` ${yaml}`] : yaml.split(' '))];
  for (const word of words.filter(Boolean)) {
    const last = lines.at(-1);
    if (last !== undefined && indent + last.length + 1 + word.length <= width)
      lines[lines.length - 1] = `${last} ${word}`;
    else lines.push(word.trim());
  }
  return lines.map((line, index) => (index === 0 ? label : '').padEnd(indent) + line);
}

function layerLines(layer: Layer, width: number): string[] {
  const row = (label: string, text: string): string[] => hanging(`  ${label}`, text, width);
  return [
    layer.name.toUpperCase(),
    ...Object.entries(QUESTIONS).flatMap(([key, label]) => row(label, layer[key as keyof typeof QUESTIONS])),
    ...layer.checks.flatMap((check) => row(`  ${checkLabel(check)}`, `${check.found}.`)),
    ...layer.findings.flatMap((finding) => [
      ...row(`  ${findingLabel(finding)}`, `${finding.id} (${KINDS[finding.kind]})`),
      ...row('', finding.problem),
      ...row('', finding.accepted ? `Reason: ${finding.accepted}` : `Fix: ${finding.fix}`),
    ]),
    '',
  ];
}

/** Such as "Passed. Checks: 20 passed, 3 read. Findings: 2 note." */
export function summaryOf({ ok, layers }: Review): string {
  const tally = (labels: string[]): string =>
    [...new Set(labels)]
      .map((label) => [label.toLowerCase(), labels.filter((other) => other === label).length] as const)
      .map(
        ([label, count]) =>
          `${count} ${label === 'note' && count > 1 ? 'notes' : label === 'read' ? 'read and not tried' : label}`,
      )
      .join(', ') || 'none';
  const checks = tally(layers.flatMap((layer) => layer.checks.map(checkLabel)));
  const findings = tally(layers.flatMap((layer) => layer.findings.map(findingLabel)));
  return `${ok ? 'Passed' : 'FAILED'}. Checks: ${checks}. Findings: ${findings}.`;
}

export function reviewText(review: Review, width: number): string {
  const { policy, tier, template, layers, unusedAcceptances } = review;
  const paragraph = (text: string): string[] => hanging('', text, width, 0);
  const failing = layers.flatMap(({ findings }) => findings).filter((finding) => findingLabel(finding) === 'FAILED');
  const broken = layers.flatMap(({ checks }) => checks).filter(({ status }) => status === 'failed');
  const acceptance = ({ id }: Finding): string[] => [
    `      - policy: ${policy}`,
    `        finding: ${terminalText(JSON.stringify(id))}`,
    '        reason: # why the risk is worth taking',
  ];
  return [
    ...paragraph(`Policy "${policy}", in the ${tier} tier, on the template ${template}`),
    '',
    ...layers.flatMap((layer) => layerLines(layer, width)),
    ...unusedAcceptances.flatMap((id) => paragraph(`review.accept has ${id}, which was not found. Remove it.`)),
    ...(failing.length > 0
      ? [
          'To accept a finding and not fix it, add to the config:',
          '  review:',
          '    accept:',
          ...failing.slice(0, 3).flatMap(acceptance),
          '',
        ]
      : []),
    ...(broken.length > 0
      ? paragraph('A check that fails cannot be accepted: a guard did not hold, or could not be seen to.')
      : []),
    ...paragraph(summaryOf(review)),
    ...(review.ok ? [] : paragraph(`What failed: ${listed([...broken, ...failing].map(({ id }) => id))}`)),
  ].join('\n');
}
