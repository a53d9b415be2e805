import { expect, test } from 'vitest';
import { parseConfig } from '../config/load.ts';
import { requireTier } from '../core/tier-runtimes.ts';
import { checkTiers } from './tier-checks.ts';

const hostWith = ({ arch = 'x64', installed = true, kvm = true }) => ({
  arch,
  isInstalled: () => installed,
  hasKvm: () => kvm,
});

test.each([
  ['container', { arch: 'arm64', installed: false, kvm: false }],
  ['gvisor', { kvm: false }],
  ['gvisor', { installed: false }, 'On the host, run: stockade setup gvisor'],
  ['gvisor', { arch: 'arm64', installed: false }, 'needs an x86-64 host, and this one is arm64'],
  ['microvm', {}],
  ['microvm', { kvm: false }, /no \/dev\/kvm.*emulateMicrovms.*no security boundary/],
  ['microvm', { kvm: false, emulateMicrovms: true }],
  ['microvm', { installed: false, emulateMicrovms: true }, 'stockade setup microvm'],
])('%s on a host with %j', (tier, { emulateMicrovms = false, ...facts }, refusal) => {
  const attempt = expect(() => requireTier(tier, { emulateMicrovms }, hostWith(facts)));
  if (refusal) attempt.toThrow(refusal);
  else attempt.not.toThrow();
});

test.each([
  ['', {}, { ok: true, found: 'qemu 10' }],
  ['host: { emulateMicrovms: true }', {}, { ok: true, warning: true, found: expect.stringContaining('no security') }],
  ['', { kvm: false }, { ok: true, found: expect.stringContaining('no policy uses it') }],
  [
    'policies: { vm: { tier: microvm } }',
    { kvm: false },
    { ok: true, warning: true, found: expect.stringContaining('refused under vm') },
  ],
  ['policies: { default: { tier: microvm } }', { installed: false }, { ok: false, found: expect.any(String) }],
])('doctor on the microvm tier, with "%s" and %j', (text, facts, expected) => {
  const checks = checkTiers(parseConfig(text, 'stockade.yaml'), hostWith(facts), () => ({ versions: { qemu: '10' } }));
  expect(checks.at(-1)).toEqual({ id: 'tier:microvm', fix: expect.any(String), ...expected });
});
