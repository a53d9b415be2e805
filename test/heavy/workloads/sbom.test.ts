import { readFileSync } from 'node:fs';
import { Ajv } from 'ajv';
import { expect, test } from 'vitest';
import manifest from '../../../package.json' with { type: 'json' };
import { WORKLOAD_TEMPLATES } from '../../../src/core/workload-templates.ts';
import { outputFrom } from '../../support/archive.ts';
import { useServer } from '../../support/fixtures.ts';
import { CHECKOUT } from '../checkout.ts';

const server = useServer({ config: 'pools: []' });

const readJson = (path: string) => JSON.parse(readFileSync(`${CHECKOUT}/node_modules/${path}`, 'utf8'));
const schema = (name: string) => readJson(`@cyclonedx/cyclonedx-library/res/schema/${name}.SNAPSHOT.schema.json`);

const ajv = new Ajv({ strict: false, validateFormats: false });
for (const name of ['spdx', 'jsf-0.82'])
  ajv.addSchema(schema(name), `http://cyclonedx.org/schema/${name}.SNAPSHOT.schema.json`);
const isValid = ajv.compile(schema('bom-1.6'));

async function sbom(...template: string[]): Promise<{ type: string; name: string; version: string; purl: string }[]> {
  const { status, stdout, stderr } = await server.cli(['sbom', ...template]);
  expect(status, stderr).toBe(0);
  const bom = JSON.parse(stdout);
  expect(isValid(bom) || isValid.errors).toBe(true);
  return bom.components;
}

test("the package's bill has what the server, the CLI and the dashboard bundle, and no tool of the build", async () => {
  const purls = (await sbom()).map(({ purl }) => purl);
  for (const name of ['hono', 'commander', 'preact', '@xterm/xterm', 'asn1js', 'koffi', 'better-sqlite3'])
    expect(purls).toContain(`pkg:npm/${name.replace('@', '%40')}@${readJson(`${name}/package.json`).version}`);
  expect(purls).toContain(`pkg:npm/better-sqlite3@${manifest.dependencies['better-sqlite3']}`);
  expect(purls.join()).toMatch(/pkg:generic\/sqlite@3\./);
  expect(purls.join()).not.toMatch(/\/(vitest|rolldown|typescript)@/);
});

test.each(['base', ...WORKLOAD_TEMPLATES])("the bill of %s agrees with dpkg's own list", async (name) => {
  const [components, listed] = await Promise.all([
    sbom(name),
    outputFrom(server, name, `dpkg-query -W -f '\${Package} \${Version}\\n'`),
  ]);
  const packages = components.filter(({ type }) => type === 'library').map(({ name, version }) => `${name} ${version}`);
  expect(packages.sort()).toEqual(listed.trim().split('\n').sort());
});

test('the bill of minimal, which has no dpkg, names its own packages and their sources', async () => {
  const purls = (await sbom('minimal')).map(({ purl }) => purl).join('\n');
  expect(purls).toMatch(/^pkg:deb\/debian\/libc6@[^?]+\?arch=\w+&distro=debian-13&upstream=glibc$/m);
  expect(purls).not.toContain('python');
});
