import { exec } from '../../client/commands.ts';
import { StockadeError } from '../../core/errors.ts';
import { createHeld } from '../commands/run.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { untilBuilt } from '../first-use.ts';
import { SharedTerminal } from '../shared-terminal.ts';
import { billOfMaterials, type Component, purl } from './cyclonedx.ts';

/** From dpkg's database, which has a paragraph of fields for each. */
function installedPackages(status: string, distro: string): Component[] {
  return status.split('\n\n').flatMap((paragraph): Component[] => {
    const field = (name: string) => new RegExp(`^${name}: (.+)`, 'm').exec(paragraph)?.[1];
    const [name, version] = [field('Package'), field('Version')];
    if (!name || !version || !field('Status')?.endsWith(' installed')) return [];
    // Advisories name the source package.
    const upstream = field('Source')?.replace(/ \((.+)\)/, '@$1');
    const url = purl('deb', `debian/${name}`, version, { arch: field('Architecture'), distro, upstream });
    return [{ type: 'library', name, version, purl: url }];
  });
}

/** A built-in image is made of Debian's packages alone. Only root may read one, so a new sandbox is asked. */
export async function imageBom(template: string, options: ServerOptions) {
  const client = await connect(options);
  await untilBuilt(client, template);
  const { held, allShown } = await createHeld(client, new SharedTerminal(), { template });
  const read = async (path: string): Promise<string> => {
    const { exitCode, stdout } = await exec(client, held.id, ['cat', path], { timeoutMs: 60_000 });
    if (exitCode !== 0) throw new StockadeError('not_found', `The image of ${template} has no readable ${path}`);
    return stdout.toString();
  };
  try {
    const version = /^VERSION_ID="?([\w.]+)/m.exec(await read('/etc/os-release'))?.[1] ?? 'unknown';
    const packages = installedPackages(await read('/var/lib/dpkg/status'), `debian-${version}`);
    const system: Component = { type: 'operating-system', name: 'debian', version };
    return billOfMaterials({ type: 'container', name: template }, [system, ...packages]);
  } finally {
    await client.call('DELETE', `/sandboxes/${held.id}`);
    await allShown;
  }
}
