import { serve } from './serve.ts';

const [language] = process.argv.splice(2);

serve(async (send) =>
  language === 'bash'
    ? (await import('./bash.ts')).Bash.open(send)
    : (await import('./javascript.ts')).JavaScript.open(send, language === 'typescript'),
).catch((error) => {
  console.error(error);
  process.exit(1);
});
