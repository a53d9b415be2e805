import { GUEST_USER } from '../../src/core/host-paths.ts';
import { ENVIRONMENT, ROOTFS } from '../image.ts';
import { PACKAGE_PATH } from '../installation.ts';
import { execute } from '../program.ts';
import type { Defer } from '../scope.ts';
import type { Box, Output, Side } from '../side.ts';
import { type DaemonSettings, startDaemon } from './daemon.ts';
import { type Engine, request, requestJson, splitOutput } from './engine-api.ts';

export const DOCKER_IMAGE = 'localhost/base';

async function importImage(rootfs: string, image: string, env: Record<string, string>): Promise<void> {
  const pack = 'tar --create --numeric-owner --atime-preserve=system --directory "$1" .';
  // Left alone, the kernel would write the image out in the middle of later samples.
  const script = `${pack} | docker import - "$2" && sync --file-system "$HOME"`;
  await execute('bash', ['-o', 'pipefail', '-c', script, 'bash', rootfs, image], env);
}

/** A private daemon that holds the base image. */
export class Docker implements Side {
  readonly version: string;
  readonly #engine: Engine;
  readonly #env: Record<string, string>;

  private constructor(engine: Engine, env: Record<string, string>, version: string) {
    this.#engine = engine;
    this.#env = env;
    this.version = version;
  }

  static async start(settings: DaemonSettings, signal: AbortSignal, defer: Defer): Promise<Docker> {
    const engine = { socketPath: await startDaemon(settings, signal, defer), signal };
    const env = { PATH: PACKAGE_PATH, HOME: settings.dir, DOCKER_HOST: `unix://${engine.socketPath}` };
    await importImage(ROOTFS, DOCKER_IMAGE, env);
    return new Docker(engine, env, (await requestJson<{ Version: string }>(engine, 'GET', '/version')).Version);
  }

  /** Gives what makes containers from the new image. */
  async commit({ id }: Box): Promise<Side & { remove(): Promise<unknown> }> {
    const { Id: image } = await requestJson<{ Id: string }>(this.#engine, 'POST', `/commit?container=${id}`, {});
    return { create: () => this.create(image), remove: () => request(this.#engine, 'DELETE', `/images/${image}`) };
  }

  async withImage(rootfs: string, name: string): Promise<Side> {
    await importImage(rootfs, `localhost/${name}`, this.#env);
    return { create: () => this.create(`localhost/${name}`) };
  }

  withRunsc(): Side {
    return { create: () => this.create(DOCKER_IMAGE, 'runsc') };
  }

  async create(image = DOCKER_IMAGE, runtime = 'runc'): Promise<Box> {
    const { Id: id } = await requestJson<{ Id: string }>(this.#engine, 'POST', '/containers/create', {
      Image: image,
      Cmd: ['sleep', 'infinity'],
      User: GUEST_USER.name,
      WorkingDir: GUEST_USER.home,
      Env: ENVIRONMENT,
      HostConfig: { NetworkMode: 'none', Runtime: runtime },
    });
    await request(this.#engine, 'POST', `/containers/${id}/start`);
    return {
      id,
      run: (text) => this.#exec(id, text),
      destroy: () => request(this.#engine, 'DELETE', `/containers/${id}?force=true`),
    };
  }

  cli(...args: string[]): Promise<string> {
    return execute('docker', args, this.#env);
  }

  build(builder: 'classic' | 'BuildKit', ...args: string[]): Promise<string> {
    const env = { ...this.#env, DOCKER_BUILDKIT: builder === 'BuildKit' ? '1' : '0' };
    return execute('docker', ['build', '--network', 'none', ...args], env);
  }

  /** The exit code would take Docker one more request. It is spared that, and judged by the output. */
  async #exec(container: string, text: string): Promise<Output> {
    const exec = { Cmd: ['/bin/bash', '-l', '-c', text], AttachStdout: true, AttachStderr: true };
    const { Id: id } = await requestJson<{ Id: string }>(this.#engine, 'POST', `/containers/${container}/exec`, exec);
    return splitOutput(await request(this.#engine, 'POST', `/exec/${id}/start`, { Detach: false, Tty: false }));
  }
}
