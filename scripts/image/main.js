import { register } from 'node:module';

register('../references/typescript-hook.js', import.meta.url);
const { StockadeError } = await import('../../src/core/errors.ts');
const { buildImage } = await import('./build.ts');
await buildImage(process.argv.slice(2)).catch((cause) => {
  const { message, hint } = StockadeError.from(cause);
  console.error(`stockade: ${cause.message ?? message}${hint ? `\n  ${hint}` : ''}`);
  process.exit(1);
});
