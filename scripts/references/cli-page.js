import { anchorOf, code, page, prose, sentence, table } from './markdown.js';

const nameOf = (command) => (command.parent ? `${nameOf(command.parent)} ${command.name()}` : command.name());
const childrenOf = (command) =>
  command
    .createHelp()
    .visibleCommands(command)
    .filter((child) => command.commands.includes(child));

function afterHelp(command) {
  let text = '';
  command.emit('afterHelp', { command, error: false, write: (more) => (text += more) });
  return text.trim() && `\`\`\`text\n${text.replace(/^\n+/, '').trimEnd()}\n\`\`\``;
}

function section(command, depth) {
  const help = command.createHelp();
  const children = childrenOf(command);
  const options = help.visibleOptions(command).filter(({ long }) => long !== '--help' && long !== '--data-dir');
  const rows = [
    ...help
      .visibleArguments(command)
      .filter((one) => help.argumentDescription(one))
      .map((one) => [one.name(), help.argumentDescription(one)]),
    ...options.map((one) => [one.flags, (one.mandatory ? 'required: ' : '') + help.optionDescription(one)]),
  ];
  // Commander has no public way to ask this.
  const implied = command._defaultCommandName;
  return [
    `${'#'.repeat(depth)} ${nameOf(command)}`,
    sentence(command.description()) + (implied ? ` By itself, it is ${code(`${nameOf(command)} ${implied}`)}.` : ''),
    children.length === 0 && `\`\`\`text\n${help.commandUsage(command)}\n\`\`\``,
    table(
      ['Argument or option', 'Meaning'],
      rows.map(([name, meaning]) => [code(name), prose(meaning)]),
    ),
    afterHelp(command),
    children.map((child) => section(child, depth + 1)),
  ];
}

export function cliPage(program) {
  const commands = childrenOf(program);
  return page(
    'Command reference',
    'Each command takes `--help`, and each that works with a server takes `--data-dir <dir>`. [Command line](../cli.md) explains which server that is, copying and exit statuses.',
    table(
      ['Command', 'What it does'],
      commands.map((one) => [`[${code(one.name())}](#${anchorOf(nameOf(one))})`, sentence(one.description())]),
    ),
    commands.map((command) => section(command, 2)),
  );
}
