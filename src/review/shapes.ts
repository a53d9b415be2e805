import { z } from 'zod';
import { TIERS } from '../core/tiers.ts';

export const LAYERS = ['boundary', 'network', 'files', 'secrets', 'lifetime', 'limits', 'audit', 'approvals'] as const;
export type LayerName = (typeof LAYERS)[number];

const check = z.object({
  id: z.string(),
  status: z.enum(['passed', 'failed', 'read', 'not-run']).describe('"read" is set in the kernel, and was not tried'),
  found: z.string().describe('May quote the guest'),
});

const finding = z.object({
  id: z.string(),
  kind: z.enum(['nothing-behind', 'too-wide', 'host']),
  severity: z.enum(['fail', 'note']),
  problem: z.string(),
  fix: z.string(),
  accepted: z.string().optional().describe("The operator's reason, from the config"),
});

const answers = z.object({ ifItFails: z.string(), whatStopsThemNext: z.string(), howYouWouldKnow: z.string() });

const guarantee = z.object({
  section: z.string(),
  promise: z.string(),
  status: z.enum(['passed', 'failed', 'not-run']),
  evidence: z.string().describe('Empty if no probe bears on it'),
  test: z.string().describe("The project's own test of it, which a review does not run"),
});

export const reviewSchema = z.object({
  ok: z.boolean().describe('No check failed, and no finding that fails is unaccepted'),
  policy: z.string(),
  tier: z.enum(TIERS),
  template: z.string(),
  startedAt: z.iso.datetime(),
  hostname: z.string(),
  versions: z.record(z.string(), z.string()),
  configSha256: z.string(),
  sandboxes: z.array(z.string()).describe('Their entries are in the audit log'),
  auditHead: z.object({ seq: z.int(), hash: z.string() }),
  layers: z.array(
    z.object({ name: z.enum(LAYERS), ...answers.shape, checks: z.array(check), findings: z.array(finding) }),
  ),
  unusedAcceptances: z.array(z.string()).describe('Findings that the config accepts and that were not made'),
  guarantees: z.array(guarantee),
});

export type Review = z.output<typeof reviewSchema>;
export type Layer = Review['layers'][number];
export type Check = z.output<typeof check>;
export type Finding = z.output<typeof finding>;
export type Answers = z.output<typeof answers>;
export type Guarantee = z.output<typeof guarantee>;
