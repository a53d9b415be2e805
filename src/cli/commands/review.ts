import { writeFileSync } from 'node:fs';
import type { Command } from 'commander';
import { ADMIN } from '../../client/api-client.ts';
import type { Review } from '../../review/shapes.ts';
import { fileFailure } from '../file-failure.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { untilBuilt } from '../first-use.ts';
import { print, printJson } from '../output.ts';

const WIDTH = { least: 40, usual: 80, most: 110 };

interface ReviewOptions extends ServerOptions {
  template?: string;
  report?: string;
  json?: boolean;
}

async function writeReport(file: string, review: Review): Promise<void> {
  const { reviewReport } = await import('../reviewing/review-report.ts');
  try {
    writeFileSync(file, /\.json$/i.test(file) ? `${JSON.stringify(review, null, 2)}\n` : reviewReport(review));
  } catch (error) {
    throw fileFailure('write', file, error);
  }
}

export function addReview(program: Command): void {
  program
    .command('review')
    .description('probe a real sandbox under a policy, and judge each layer; exits with 1 if that fails')
    .argument('[policy]', 'the policy (default: the one that "run" would use)')
    .option('--template <name>', 'what the sandbox starts from (default: base)')
    .option('--report <file>', 'also write the evidence, as Markdown or, to a .json file, as JSON')
    .option('--json', 'as JSON')
    .action(async (policy: string | undefined, options: ReviewOptions) => {
      const client = await connect(options);
      await untilBuilt(client, options.template);
      const review = await client.call<Review>('POST', `${ADMIN}/reviews`, {
        json: { policy, template: options.template },
      });
      const { reviewText } = await import('../reviewing/review-text.ts');
      if (options.json) printJson(review);
      else
        print(reviewText(review, Math.max(WIDTH.least, Math.min(process.stdout.columns || WIDTH.usual, WIDTH.most))));
      if (options.report !== undefined) await writeReport(options.report, review);
      process.exitCode = review.ok ? 0 : 1;
    });
}
