import fc from 'fast-check';
import { expect, test } from 'vitest';
import { deploymentLabel, isDeploymentLabel, requireDeploymentName } from './deployment-names.ts';

const isName = (text) => {
  try {
    return requireDeploymentName(text) === text;
  } catch {
    return false;
  }
};

test.each(['', 'App', 'a--b', 'a-', '-a', '3000-app', 'a_b', 'a.b', 'xn', 'a\n', 'a'.repeat(41)])(
  '%j is no name',
  (name) => expect(() => requireDeploymentName(name)).toThrow('part of a host name'),
);

test('no two deployments share a host', () => {
  const words = (letters, length) =>
    length ? words(letters, length - 1).flatMap((word) => [word, ...[...letters].map((next) => word + next)]) : [''];
  const names = [...new Set(words('a-1', 4))].filter(isName);
  const projects = [...new Set(words('aA-_', 4))].filter((project) => /^[aA]/.test(project));
  const labels = names.flatMap((name) => projects.map((project) => deploymentLabel(name, project)));
  expect(labels).toContain('a-1--a--a');
  expect(new Set(labels).size).toBe(labels.length);
});

test('every label is one that a browser leaves as it is', () => {
  const name = fc.stringMatching(/^[a-z][a-z0-9-]{0,39}$/, { size: 'max' }).filter(isName);
  const project = fc.stringMatching(/^[a-zA-Z0-9][a-zA-Z0-9_-]{0,62}$/, { size: 'max' });
  fc.assert(
    fc.property(
      name,
      fc.oneof(
        project,
        project.map((text) => text.toLowerCase()),
      ),
      (name, project) => {
        const label = deploymentLabel(name, project);
        expect(label).toMatch(/^[a-z][a-z0-9-]{1,61}[a-z0-9]$/);
        expect(isDeploymentLabel(label)).toBe(true);
        expect(new URL(`http://${label}.test`).hostname).toBe(`${label}.test`);
      },
    ),
  );
});
