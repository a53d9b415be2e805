import { readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { StockadeError, tolerating } from '../../core/errors.ts';
import { readImageReference, registryNamed } from '../../core/image-reference.ts';
import type { Login } from '../../dockerfile/plan.ts';

interface DockerConfig {
  auths?: Record<string, { auth?: string; username?: string; password?: string } | null>;
}

function loginsIn({ auths = {} }: DockerConfig): Map<string, Login> {
  const logins = new Map<string, Login>();
  for (const [name, entry] of Object.entries(auths)) {
    const pair = entry?.auth ? Buffer.from(entry.auth, 'base64').toString().split(/:(.*)/s) : [];
    const [username = entry?.username, password = entry?.password] = pair;
    const registry = registryNamed(name);
    if (registry && username && password) logins.set(registry, { username, password });
  }
  return logins;
}

function readLogins(): Map<string, Login> {
  const path = `${process.env.DOCKER_CONFIG || `${homedir()}/.docker`}/config.json`;
  // The decoder drops a BOM.
  const text = new TextDecoder().decode(tolerating(['ENOENT', 'ENOTDIR', 'EACCES'], () => readFileSync(path)));
  try {
    return loginsIn(JSON.parse(text.trim() || '{}'));
  } catch {
    // The parser's own message would quote the file.
    throw new StockadeError('invalid_argument', `${path} is not a Docker config in JSON`, {
      hint: 'Repair it, or set DOCKER_CONFIG to another directory.',
    });
  }
}

/** What `docker login` has saved for an image's registry. No credential helper is run. */
export function savedLogin(reference: string): Login | undefined {
  const image = readImageReference(reference);
  // It may be the name of a template. If not, the server says what is wrong with it.
  return typeof image === 'string' ? undefined : readLogins().get(image.registry);
}
