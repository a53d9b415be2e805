import { output } from './fixtures.ts';

/** With `minimal`, whose few megabytes are quick to back up. */
export async function sandboxWith(server, script, options) {
  const sandbox = await server.create({ template: 'minimal', ...options });
  await output(sandbox, script, { user: options?.user ?? 'root' });
  return sandbox;
}

/** A snapshot of a sandbox that ran `script`, and is gone. */
export async function snapshotOf(server, name, script, options) {
  const sandbox = await sandboxWith(server, script, options);
  await sandbox.createSnapshot({ name });
  await sandbox.kill();
}

/** What `script` prints in a new sandbox. */
export async function outputFrom(server, template, script, options) {
  const sandbox = await server.create({ template, ...options });
  return output(sandbox, script, { user: 'root' }).finally(() => sandbox.kill());
}

export async function isCold(server, name) {
  const { body } = await server.api('GET', '/stockade/v1/snapshots');
  return body.find(({ id }) => id.includes(name)).cold;
}

export const archive = (server, snapshot, key) =>
  server.api('POST', '/stockade/v1/cold-snapshots', { body: { snapshot }, key });

export const deleteSnapshot = (server, name, key) => server.api('DELETE', `/stockade/v1/snapshots/${name}`, { key });

export const MAKE_FILES = `set -e; mkdir -p /t/gone; cd /t; echo a >file; ln file hard; ln -s file soft; echo x >gone/x
chown 1234:4321 file; chmod 4751 file; touch -d 2001-02-03 file; truncate -s 2G sparse; echo end >>sparse; rm /usr/bin/tac`;
export const CHANGE_FILES = 'set -e; cd /t; rm -r gone soft; mkdir gone; echo y >gone/y';
export const LOOK_AT_FILES = `cd /t; stat -c '%N %F %u:%g %a %h %s %b %Y' file hard sparse gone/*; ls; ls /usr/bin/tac 2>&1; cat file`;
