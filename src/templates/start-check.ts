import type { Environment } from '../catalogue/template.ts';
import { StockadeError } from '../core/errors.ts';
import { GUEST_USER } from '../core/host-paths.ts';
import type { StepRunner } from './step-runner.ts';

/** With no ready command, a start command still gets a moment in which to fail. */
const GRACE = 'sleep 1 2>/dev/null; true';

/** Starts the template once, so that a command which cannot work fails the build and not each create. */
export async function checkStart(runner: StepRunner, environment: Environment): Promise<void> {
  const { image, env, user = GUEST_USER.name, workdir, startCommand, readyCommand } = environment;
  if (!startCommand && !readyCommand) return;
  const { parts, caller, signal, log } = runner.job;
  const commands = { startCommand, readyCommand: readyCommand || GRACE, user, workdir };
  await runner.apply(image, {
    recipe: ['start', commands, env],
    access: 'network',
    env,
    leavesNoLayer: () => true,
    async perform({ sandbox }) {
      runner.note('info', 'Trying the start and ready commands');
      const onOutput = (bytes: Buffer): void => log.output('data', bytes);
      await parts.startCommands.run(sandbox, caller.id, signal, { ...commands, onOutput }).catch((cause: unknown) => {
        // The rest quotes the output, as the build's failure will.
        const { code, message } = StockadeError.from(cause);
        throw new StockadeError(code, message.split('\n')[0] as string);
      });
    },
  });
}
