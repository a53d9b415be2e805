import { writeFileSync } from 'node:fs';
import { HOGS } from './hogs.ts';
import { look } from './look.ts';
import type { Stay, Task } from './tasks.ts';
import { whereabouts } from './whereabouts.ts';

function stay({ name, files }: Stay): object {
  process.title = name;
  for (const path of files) writeFileSync(path, '');
  for (const signal of ['SIGTERM', 'SIGHUP', 'SIGINT']) process.on(signal, () => {});
  setInterval(() => {}, 60_000);
  return whereabouts();
}

/** What `stockade review` runs in a sandbox. It prints what it saw as one line of JSON. */
async function main(task: Task): Promise<void> {
  const seen =
    task.task === 'look' ? await look(task) : task.task === 'stay' ? stay(task) : { got: HOGS[task.task](task.most) };
  process.stdout.write(`${JSON.stringify(seen)}\n`, () => task.task === 'stay' || process.exit());
}

void main(JSON.parse(process.argv[2] as string));
