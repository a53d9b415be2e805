import { Template } from 'e2b';
import { expect, test } from 'vitest';
import { WORKLOAD_TEMPLATES } from '../../../src/core/workload-templates.ts';
import { outputFrom } from '../../support/archive.ts';
import { useServer } from '../../support/fixtures.ts';

const server = useServer({ config: 'pools: []' });

const LOOK = `dpkg-query --show --showformat='\${db:Status-Abbrev}\\n' | sort -u
find /usr/local -type d ! -perm 0777
find /usr/sbin/policy-rc.d /usr/lib/python3*/EXTERNALLY-MANAGED /var/cache/apt/archives/*.deb /run/stockade-build 2>/dev/null
true`;

test.each(WORKLOAD_TEMPLATES)(
  '%s is whole, takes what pip and npm install, and keeps nothing of its build',
  async (name) => {
    expect(await outputFrom(server, name, LOOK)).toBe('ii \n');
  },
);

test("a template can start from E2B's name for the code interpreter, whose Python is compiled", async () => {
  const compiled = `python3 -B -c 'import os, pandas; print(os.path.exists(pandas.__cached__))' >~/seen`;
  await Template.build(Template().fromImage('e2bdev/code-interpreter:latest').runCmd(compiled), 'analyst', server.sdk);
  expect(await outputFrom(server, 'analyst', 'cat /home/user/seen')).toBe('True\n');
});
