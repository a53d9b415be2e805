import { invalid, jsonForm, splitPair, splitWords, unsupported } from './arguments.ts';
import { type BuildArguments, declaredArguments } from './build-arguments.ts';
import { copyInstructions } from './copy-instruction.ts';
import { expandStep, quote } from './expand.ts';
import type { Instruction, Step } from './plan.ts';
import { runInstruction } from './run-instruction.ts';
import type { StageScope } from './stage-scope.ts';
import { type Statement, WITHOUT_EFFECT } from './statements.ts';

function envInstruction(text: string, scope: StageScope): Instruction {
  const words = splitWords(text, scope.escape);
  const [first = ''] = words;
  const pairs = first.includes('=') ? words.map(splitPair) : [[first, text.slice(first.length).trim() || undefined]];
  const variables = pairs.map(([name, value]) => {
    if (!name || value === undefined)
      throw invalid(`"${name}" is not NAME=value`, 'Put a value that has spaces in quotes.');
    return { name, value };
  });
  scope.variables.set(variables);
  return { type: 'env', variables };
}

function argInstructions(text: string, scope: StageScope, outside: BuildArguments): Instruction[] {
  return declaredArguments(text, scope.escape).flatMap(([name, fallback]): Instruction[] => {
    const given = outside.valueFor(name, fallback !== undefined);
    const value = given === undefined ? fallback : quote(given);
    if (value === undefined) scope.variables.declare(name);
    else scope.variables.set([{ name: quote(name), value }]);
    return value === undefined ? [] : [{ type: 'arg', name, value }];
  });
}

function instructionsOf(
  statement: Statement,
  earlier: Step[],
  scope: StageScope,
  outside: BuildArguments,
): Instruction[] {
  const { keyword, text } = statement;
  switch (keyword) {
    case 'RUN':
      return [runInstruction(statement, scope)];
    case 'COPY':
    case 'ADD':
      return copyInstructions(statement, scope);
    case 'ENV':
      return [envInstruction(text, scope)];
    case 'ARG':
      return argInstructions(text, scope, outside);
    case 'WORKDIR':
      return [{ type: 'workdir', path: text }];
    case 'USER':
      if (splitWords(text, scope.escape).length > 1) throw invalid('USER takes one argument', 'Write user[:group].');
      return [{ type: 'user', user: text }];
    case 'SHELL': {
      const shell = jsonForm(text);
      if (!shell?.[0]) throw invalid('SHELL needs a JSON list', 'Write SHELL ["/bin/bash", "-c"].');
      return [{ type: 'shell', shell }];
    }
    case 'CMD':
      return [{ type: 'cmd', command: jsonForm(text) ?? text }];
    case 'ENTRYPOINT': {
      const keepsCmd = earlier.some(({ type }) => type === 'cmd');
      return [{ type: 'entrypoint', command: jsonForm(text) ?? text, keepsCmd }];
    }
    default:
      if (WITHOUT_EFFECT.includes(keyword)) return [];
      throw unsupported(keyword, 'Put the instruction in the Dockerfiles that start from this one.');
  }
}

export function stepsOf(statement: Statement, earlier: Step[], scope: StageScope, outside: BuildArguments): Step[] {
  return instructionsOf(statement, earlier, scope, outside).map((instruction) => {
    // A quote or a brace that is left open shows now, and not after the steps before it have run.
    expandStep(instruction, () => 'x', scope.escape);
    return { ...instruction, label: statement.label, line: statement.line };
  });
}
