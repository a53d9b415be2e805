import { createProgram } from '../../src/cli/program.ts';

const TOKEN =
  /#.*|<[a-z][\w -]*>(?::\S*)?|\d?[<>]+&? *[^\s|;&)]+|[|;&()\n]|(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s|;&()<>'"\\])+/g;
/** What the reader fills in: `<id>`, `SESSION`, `$VARIABLE`, `…`. */
const PLACEHOLDER = /[<$…]|^[A-Z_]+\b/;
const WRAPPER = /^(sudo|npx|exec|time|then|do|\w+=.*)$/;
const PROGRAM = /^(\S*\/)?stockade$/;

/** The arguments of each call of `stockade` in some shell text, those in `$(…)` included. */
export function callsIn(text) {
  const commands = [[]];
  const nested = [];
  for (const [token] of text.replaceAll('\\\n', ' ').matchAll(TOKEN)) {
    if (/^[|;&()\n]$/.test(token)) commands.push([]);
    else if (!/^(#|\d?[<>])/.test(token) || /^<[a-z][\w -]*>/.test(token)) {
      for (const [, inner] of token.matchAll(/"\$\((.*)\)"/g)) nested.push(...callsIn(inner));
      // Brackets mark what is optional.
      commands.at(-1).push(token.replace(/^\[|\]$/g, '').replace(/'([^']*)'|"([^"]*)"/g, '$1$2'));
    }
  }
  const calls = commands.flatMap((words) => {
    // After "docker exec" comes a container's name, which is "stockade" too.
    const start =
      words[0] === 'docker'
        ? words.findIndex((word, index) => word === 'stockade' && words[index - 1] === word)
        : words.findIndex((word) => !WRAPPER.test(word));
    const index = PROGRAM.test(words[start]) ? start : words.indexOf('--') + 1;
    return PROGRAM.test(words[index]) ? [words.slice(index + 1)] : [];
  });
  return [...nested, ...calls];
}

/** Leaves the parsing as it is, and takes away all that a command would do. */
function disarm(command) {
  command.exitOverride().configureOutput({ writeOut() {}, writeErr() {} });
  if (command.commands.length === 0 || command._actionHandler) command.action(() => {});
  for (const input of [...command.options, ...command.registeredArguments]) {
    const parse = input.parseArg;
    // This one reads the reader's own variables.
    if (input.long === '--provider-key') input.parseArg = undefined;
    else if (parse) input.parseArg = (value, previous) => (PLACEHOLDER.test(value) ? previous : parse(value, previous));
  }
  command.commands.forEach(disarm);
  return command;
}

const ANSWERED = ['helpDisplayed', 'version'];
const INCOMPLETE = ['help', 'missingArgument', 'optionMissingArgument', 'missingMandatoryOptionValue'];

/** Why the CLI would refuse these arguments. A mention in a sentence may leave some out. */
export function refusalOf(args, { isMention = false } = {}) {
  try {
    disarm(createProgram()).parse(args, { from: 'user' });
  } catch ({ code, message }) {
    const isFine = [...ANSWERED, ...(isMention ? INCOMPLETE : [])].some((name) => code === `commander.${name}`);
    return isFine ? undefined : message;
  }
}
