import { expect, test } from 'vitest';
import { TIER_RECIPES } from './tier-recipes.ts';
import { nestingWarnings, rebootWarnings, runcWarnings, runtimeWarnings } from './warning-rules.ts';

const DAY_MS = 86_400_000;
const said = (checks) => checks.map(({ found, fix }) => `${found}. ${fix}`).join('\n');
const expectSaid = (checks, pattern) => (pattern ? expect(said(checks)).toMatch(pattern) : expect(checks).toEqual([]));
const aptOffers = (installed, candidate) => `runc:\n  Installed: ${installed}\n  Candidate: ${candidate}\n`;

test.each([
  ['1.1.5+ds1', {}, /for CVE-2024-21626, CVE-2025-31133/],
  ['1.1.5+ds1', { changelog: '* CVE-2024-21626' }, /for CVE-2025-31133/],
  ['1.1.15', { changelog: 'CVE-2025-31133 CVE-2025-52565 CVE-2025-52881' }],
  ['1.2.7', {}, /for CVE-2025-31133/],
  ['1.2.8', {}],
  ['1.2.10', {}],
  ['1.3.2', {}, /for CVE-2025-31133/],
  ['1.3.3', {}],
  ['1.10.0', {}],
  ['1.4.1', { aptPolicy: aptOffers('1.4.1-1', '1.4.1-1') }],
  ['1.4.1', { aptPolicy: aptOffers('(none)', '1.1.5-1') }],
  ['1.4.1', { aptPolicy: aptOffers('1.4.1-1', '1.4.1-2') }, /apt has runc 1.4.1-2.*apt-get install runc/],
  ['unknown', {}],
])('runc %s with %j', (version, facts, pattern) => {
  const banner = `runc version ${version}\nspec: 1.0.2`;
  expectSaid(runcWarnings({ banner, changelog: '', aptPolicy: '', ...facts }), pattern);
});

test.each([
  ['gvisor', { versions: { runsc: '0.0~20291201.0-4' } }],
  ['gvisor', { versions: { runsc: '0.0~20240729.0-4+b7' } }, /released on 2024-07-29/],
  ['microvm', { daysAgo: 29 }],
  ['microvm', { daysAgo: 30 }, /no patches for 30 days. Run: stockade setup --refresh microvm/],
  ['microvm', { revision: 0 }, /earlier Stockade.*setup microvm/],
])('a %s runtime with %j', (tier, { daysAgo = 0, ...more }, pattern) => {
  const now = Date.parse('2030-01-01');
  const runtime = { revision: TIER_RECIPES[tier].revision, versions: {}, installedAtMs: now - daysAgo * DAY_MS };
  expectSaid(runtimeWarnings(tier, { ...runtime, ...more }, now), pattern);
});

test.each([
  ['6.1.0-9-amd64', ['6.1.0-9-amd64', '6.1.0-10-amd64'], {}, /6.1.0-10-amd64 is installed/],
  ['6.1.0-10-amd64', ['6.1.0-9-amd64', '6.1.0-10-amd64'], {}],
  ['6.1.0-61-amd64', ['6.12.9+deb13-amd64'], {}, /6.12.9\+deb13-amd64 is installed/],
  ['6.12.9+deb13-cloud-amd64', ['6.12.9+deb13-cloud-amd64', '6.12.48+deb13-rt-amd64'], {}],
  ['6.8.0-45-generic', ['6.8.0-45-generic'], { bootedAtMs: 1 }, /replaced since it booted/],
  ['7.3.0', [], {}],
  ['7.3.0', [], { rebootRequiredBy: 'dbus\nlinux-base' }, /asked for a reboot/],
  ['7.3.0', [], { rebootRequiredBy: 'dbus' }],
])('Linux %s, with %j in /boot and %j', (running, releases, facts, pattern) => {
  const installed = releases.map((release) => ({ release, changedAtMs: 5 }));
  expectSaid(rebootWarnings({ running, installed, bootedAtMs: 10, rebootRequiredBy: '', ...facts }), pattern);
});

test.each([
  [{}],
  [{ isVirtualMachine: true }, /is a virtual machine/],
  [{ nested: { kvm_intel: 'Y', kvm_amd: '' } }, /^kvm_intel allows it.*options kvm_intel nested=0[^\n]*$/],
  [{ nested: { kvm_amd: '1' } }, /kvm_amd allows it/],
  [{ runsMicrovms: false, isVirtualMachine: true, nested: { kvm_amd: '1' } }],
])('nesting with %j', (facts, pattern) => {
  const usual = { runsMicrovms: true, isVirtualMachine: false, nested: { kvm_intel: 'N', kvm_amd: '0' } };
  expectSaid(nestingWarnings({ ...usual, ...facts }), pattern);
});
