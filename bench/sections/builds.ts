import { mkdirSync, writeFileSync } from 'node:fs';
import { DOCKER_IMAGE } from '../docker/docker.ts';
import type { Row } from '../report.ts';
import { compareMedians, interleave, median, type Sampler, timed } from '../sampling.ts';
import type { Section } from '../section.ts';
import { expectSame } from '../side.ts';
import { DEFAULT_POOL_SIZE, Stockade } from '../stockade.ts';

const FILES_PER_DIRECTORY = 50;
const TAG = 'bench';

const dockerfile = (base: string, last: string): string => `FROM ${base}
USER root
WORKDIR /app
ENV MODE=production
COPY package.json ./
RUN cp package.json installed
COPY src src
RUN echo ${last} > built
`;

function makeContext(directory: string, files: number): string {
  for (let index = 0; index < files; index++) {
    const folder = `${directory}/src/${Math.floor(index / FILES_PER_DIRECTORY)}`;
    mkdirSync(folder, { recursive: true });
    writeFileSync(`${folder}/${index}.js`, `export const n = ${index};\n`.repeat(100));
  }
  writeFileSync(`${directory}/package.json`, '{}\n');
  return directory;
}

export const builds: Section = {
  name: 'builds',
  summary: '"stockade build" again, with nothing changed and with the last step changed',
  needs: ['docker.io'],
  async measure({ docker: startDocker, scale, scratch, signal }, defer) {
    const docker = await startDocker();
    const stockade = await Stockade.start(DEFAULT_POOL_SIZE, signal, defer);
    const poolless = await Stockade.start(0, signal, defer);
    const rows: Row[] = [];
    let last = 0;
    for (const files of new Set([100, scale(10_000, 100)])) {
      const context = makeContext(`${scratch}/context-${files}`, files);
      const samplers = (nextWord: () => number): Record<'ours' | 'cold' | 'classic' | 'buildKit', Sampler> => {
        const sampler =
          (base: string, build: (...args: string[]) => Promise<string>): Sampler =>
          async () => {
            writeFileSync(`${context}/Dockerfile`, dockerfile(base, String(nextWord())));
            await Promise.all([stockade.settle(), poolless.settle()]);
            return timed(() => build('-t', TAG, context));
          };
        return {
          ours: sampler('base', (...args) => stockade.cli('build', ...args)),
          cold: sampler('base', (...args) => poolless.cli('build', ...args)),
          classic: sampler(DOCKER_IMAGE, (...args) => docker.build('classic', ...args)),
          buildKit: sampler(DOCKER_IMAGE, (...args) => docker.build('BuildKit', ...args)),
        };
      };
      const rounds = scale(7, 1);
      const cases = {
        'nothing changed': await interleave(
          { rounds, warmUps: scale(2, 1), signal },
          samplers(() => 0),
        ),
        'last step changed': await interleave(
          { rounds, warmUps: scale(1, 0), signal },
          samplers(() => ++last),
        ),
      };
      await samplers(() => ++last).ours();
      expectSame('The last step', await stockade.cli('run', '--template', TAG, 'cat', 'built'), `${last}\n`);
      for (const [what, { ours, cold, classic, buildKit }] of Object.entries(cases)) {
        // Docker has two builders, and is judged by the faster.
        const [name, theirs] = median(classic) < median(buildKit) ? ['classic', classic] : ['BuildKit', buildKit];
        const title = `Rebuild, ${files.toLocaleString('en-US')} files, ${what}`;
        rows.push(compareMedians(title, ours, `\`docker build\` (${name})`, theirs, 1));
        if (what === 'last step changed')
          rows.push(compareMedians(`${title}, no pool`, cold, `\`docker build\` (${name})`, theirs, 1));
      }
    }
    return rows;
  },
};
