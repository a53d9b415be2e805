import type { Command, Option } from 'commander';

export interface Candidate {
  word: string;
  description: string;
}

interface Place {
  command: Command;
  /** How many of the command's arguments have been given. */
  operands: number;
  /** The one whose value comes next. */
  option?: Option;
}

/** Undefined once the words are another program's. */
function placeAfter(program: Command, words: string[]): Place | undefined {
  let place: Place = { command: program, operands: 0 };
  for (const word of words) {
    const { command, operands, option } = place;
    if (word === '--') return undefined;
    if (option && (option.required || !word.startsWith('-'))) place = { command, operands };
    else if (word.startsWith('-')) {
      const named = command.options.find(({ long, short }) => word === long || word === short);
      place = { command, operands, option: named?.required || named?.optional ? named : undefined };
    } else {
      const inner = command.commands.find((one) => one.name() === word || one.aliases().includes(word));
      if (inner && operands === 0) place = { command: inner, operands: 0 };
      // Commander has no public way to ask this.
      else if (Reflect.get(command, '_passThroughOptions') && operands + 1 >= command.registeredArguments.length)
        return undefined;
      else place = { command, operands: operands + 1 };
    }
  }
  return place;
}

const plain = (choices: string[] = []): Candidate[] => choices.map((word) => ({ word, description: '' }));

function offered({ command, operands, option }: Place, begun: string): Candidate[] {
  const help = command.createHelp();
  const wantsOption = begun.startsWith('-');
  if (option && (option.required || !wantsOption)) return plain(option.argChoices);
  if (wantsOption)
    return help
      .visibleOptions(command)
      .map(({ long, short, description }) => ({ word: `${long ?? short}`, description }));
  const inner = operands === 0 ? help.visibleCommands(command) : [];
  const { registeredArguments: all } = command;
  const argument = all[operands] ?? all.find(({ variadic }) => variadic);
  return [
    ...inner.map((one) => ({ word: one.name(), description: one.description() })),
    ...plain(argument?.argChoices),
  ];
}

/** What the last of `words`, which follow the program's name, may become. With none, the shell offers files. */
export function candidates(program: Command, words: string[]): Candidate[] {
  const begun = words.at(-1) ?? '';
  const place = placeAfter(program, words.slice(0, -1));
  return (place ? offered(place, begun) : [])
    .filter(({ word }) => word.startsWith(begun))
    .map(({ word, description }) => ({ word, description: description.replace(/\s+/g, ' ') }));
}
