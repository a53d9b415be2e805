import { readFileSync } from 'node:fs';
import { StockadeError } from '../../core/errors.ts';
import { gather } from './gather.ts';
import { installMissing } from './install.ts';
import { parsePackages } from './package-records.ts';

function gatherOver([status = '', into = '', ...names]: string[]): void {
  const under = parsePackages(readFileSync(status, 'utf8'));
  const added = gather({ root: '', into, names, under }).length - under.length;
  process.stdout.write(`${added} more ${added === 1 ? 'package' : 'packages'} than minimal has\n`);
}

// The two steps of `build --tools`, run as root in a sandbox on `base`: `install NAME…` and `gather STATUS INTO NAME…`.
const [step, ...operands] = process.argv.slice(2);
try {
  if (step === 'install') installMissing(operands);
  else gatherOver(operands);
} catch (error) {
  process.stderr.write(`${StockadeError.from(error).message}\n`);
  process.exitCode = 1;
}
