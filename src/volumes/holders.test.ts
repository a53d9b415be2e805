import fc from 'fast-check';
import { expect, test } from 'vitest';
import { TIERS } from '../core/tiers.ts';
import { requireSoleWriter } from './holders.ts';

const stored = (id, readOnly = false) => ({ name: id, volume: { stored: id }, readOnly });
const directory = (name, hostPath) => ({ name, volume: { host: name }, hostPath, readOnly: false });
const sandbox = (id, tier, volumes, more) => ({ id, project: 'p', policy: { tier }, volumes, ...more });

function refusalOf(wanting, holders) {
  try {
    return requireSoleWriter(wanting, holders);
  } catch (error) {
    return error.message;
  }
}

test('in whatever order sandboxes come, a volume that is written and is in a guest kernel has one holder', () => {
  const anyMounts = fc.uniqueArray(fc.tuple(fc.constantFrom('a', 'b'), fc.boolean()), { selector: ([id]) => id });
  const isSound = (all) =>
    ['a', 'b'].every((id) => {
      const mounts = all.flatMap(({ policy, volumes }) =>
        volumes.filter(({ name }) => name === id).map((mount) => ({ ...mount, ...policy })),
      );
      return (
        mounts.length < 2 ||
        mounts.every(({ readOnly }) => readOnly) ||
        mounts.every(({ tier }) => tier === 'container')
      );
    });
  fc.assert(
    fc.property(fc.array(fc.tuple(fc.constantFrom(...TIERS), anyMounts)), (arrivals) => {
      const holders = [];
      for (const [index, [tier, mounts]] of arrivals.entries()) {
        const volumes = mounts.map((mount) => stored(...mount));
        const wanting = sandbox(`s${index}`, tier, volumes);
        const isLetIn = refusalOf(wanting, holders) === undefined;
        expect(isLetIn).toBe(isSound([...holders, wanting]));
        if (isLetIn) holders.push(wanting);
      }
    }),
  );
});

test.each([
  ['/srv/data', true],
  ['/srv/data/inner', true],
  ['/srv', true],
  ['/srv/data2', false],
])('a host directory at %s, under another name: refused is %s', (path, isRefused) => {
  const holder = sandbox('secret', 'gvisor', [directory('data', '/srv/data')], { project: 'other' });
  const refusal = refusalOf(sandbox('new', 'container', [directory('mine', path)]), [holder]);
  expect(refusal?.split('.')[0]).toBe(
    isRefused ? 'The host directory "mine" is mounted writable in a sandbox of another project' : undefined,
  );
});
