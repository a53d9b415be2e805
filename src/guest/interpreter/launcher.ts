import { LAUNCHES } from '../../kernels/protocol.ts';
import type { Account } from '../accounts.ts';
import { spawnFailure } from '../programs.ts';
import type { ServiceParts } from '../services.ts';
import { Kernel } from './kernel.ts';
import { withKernelPipes } from './kernel-pipes.ffi.ts';
import { launchOf } from './languages.ts';

type Variables = Record<string, string>;

/** Python, the loader or a library that is imported ahead reads these once, so a kernel must have had them from its start. */
const READ_AT_START =
  /^(PATH|HOME|TZ|LANG|TMPDIR|VIRTUAL_ENV|(LC|LD|XDG|OMP|OPENBLAS|GOTO|MKL|NPY|NUMPY|NUMEXPR|PANDAS|MALLOC|GLIBC)_.*|(I?PYTHON|MPL|MATPLOTLIB).*)$/;

/** A kernel, and the sandbox's variables as it knows them. */
export interface Launched {
  kernel: Kernel;
  account: Account;
  env: Variables;
}

function changes(from: Variables, to: Variables): Record<string, string | null> {
  const changed = Object.keys({ ...from, ...to }).filter((name) => from[name] !== to[name]);
  return Object.fromEntries(changed.map((name) => [name, to[name] ?? null]));
}

/** Starts kernels, and keeps the one that was started before anyone asked. */
export class Launcher {
  readonly #parts: ServiceParts;
  #spare: Launched | undefined;

  constructor(parts: ServiceParts) {
    this.#parts = parts;
  }

  get spare(): Kernel | undefined {
    return this.#spare?.kernel;
  }

  async warm(user: string): Promise<void> {
    if (this.#spare) return;
    this.#spare = await this.#start(user, LAUNCHES.python as string[], undefined);
    await this.#spare.kernel.warm();
  }

  async launch(user: string, language: string, cwd: string): Promise<Launched> {
    const account = this.#parts.accounts.find(user);
    const env = this.#parts.commands.environmentOf(account);
    const spare = language === 'python' ? this.#takeSpare(account, env, cwd) : undefined;
    return spare ?? this.#start(user, launchOf(language, env), cwd);
  }

  /** The variables change with the sandbox's policy, and in a copy. */
  refresh(launched: Launched, cwd?: string): void {
    const env = this.#parts.commands.environmentOf(launched.account);
    const changed = changes(launched.env, env);
    launched.env = env;
    if (cwd || Object.keys(changed).length > 0) launched.kernel.tell({ type: 'setup', env: changed, cwd });
  }

  #takeSpare(account: Account, env: Variables, cwd: string): Launched | undefined {
    const spare = this.#spare;
    this.#spare = undefined;
    if (!spare || spare.kernel.end) return undefined;
    const isAlike = JSON.stringify(spare.account) === JSON.stringify(account);
    if (!isAlike || Object.keys(changes(spare.env, env)).some((name) => READ_AT_START.test(name)))
      return void spare.kernel.kill(undefined);
    this.refresh(spare, cwd);
    return spare;
  }

  async #start(user: string, argv: string[], cwd: string | undefined): Promise<Launched> {
    const { accounts, commands } = this.#parts;
    const account = accounts.find(user);
    const [cmd = '', ...args] = argv;
    const limitMet = commands.watchLimits?.();
    try {
      const config = { cmd, args, cwd, envs: {} };
      const [pipes, process] = withKernelPipes(account, (stdio) => commands.startOwn({ user, config }, stdio));
      return { kernel: new Kernel(process, pipes, limitMet), account, env: commands.environmentOf(account) };
    } catch (error) {
      throw await spawnFailure(error, { file: cmd, argv, cwd: '/', env: [], account });
    }
  }
}
