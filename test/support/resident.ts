import { output } from './fixtures.ts';

/** A shell that runs what it is asked to. Its `$mine` is nowhere but in its memory. */
export const RESIDENT = `mkfifo /dev/shm/ask /dev/shm/reply; mine=$RANDOM.$RANDOM.$RANDOM; trap "" PIPE
while :; do read -r job </dev/shm/ask; eval "$job" >/dev/shm/reply 2>&1; done`;
export const RESIDENT_IS_UP = '[ -p /dev/shm/reply ]';

export const ask = (sandbox, JOB) =>
  output(sandbox, `${RESIDENT_IS_UP} && echo "$JOB" >/dev/shm/ask && cat /dev/shm/reply || echo gone`, {
    envs: { JOB },
  });

/** The same for as long as the process, or a copy of it, carries on. */
export const whoIsIn = (sandbox) => ask(sandbox, 'echo $$ $mine');

export async function moveIn(sandbox) {
  await output(sandbox, `bash -c '${RESIDENT}' >/dev/null 2>&1 & until ${RESIDENT_IS_UP}; do sleep 0.02; done`);
  return whoIsIn(sandbox);
}
