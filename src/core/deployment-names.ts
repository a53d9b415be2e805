import { StockadeError } from './errors.ts';
import { sha256 } from './ids.ts';

const MAX_NAME_LENGTH = 40;
const MAX_LABEL_LENGTH = 63;
/** With no `--` it ends where the project begins, and with no digit in front it is never a preview's `<port>-<id>`. */
const NAME = /^[a-z](-?[a-z0-9])*$/;

export function requireDeploymentName(name: string): string {
  // Browsers read what follows `xn--` as Punycode.
  if (name.length <= MAX_NAME_LENGTH && NAME.test(name) && name !== 'xn') return name;
  throw new StockadeError('invalid_argument', "That cannot be a deployment's name, which becomes part of a host name", {
    hint: `Use up to ${MAX_NAME_LENGTH} small letters, digits and single hyphens, starting with a letter, such as "my-app".`,
  });
}

/**
 * The first label of a deployment's host. A project whose name DNS would blur or refuse is given by a hash, after a third
 * hyphen, with which no project's name begins.
 */
export function deploymentLabel(name: string, project: string): string {
  const plain = `${name}--${project}`;
  const fits = plain.length <= MAX_LABEL_LENGTH && /^[a-z0-9-]*[a-z0-9]$/.test(project);
  return fits ? plain : `${name}---${sha256(project).slice(0, 20)}`;
}

export function isDeploymentLabel(text: string): boolean {
  return text.length <= MAX_LABEL_LENGTH && /^[a-z][a-z0-9-]*--[a-z0-9-]+$/.test(text);
}
