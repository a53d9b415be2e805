import { writeFile } from 'node:fs/promises';
import { Sandbox } from '@e2b/desktop';

const desktop = await Sandbox.create({ resolution: [1280, 800] });
const waitForWindow = (title) =>
  desktop.commands.run(`xdotool search --sync --onlyvisible --name '${title}' windowactivate --sync`);
try {
  await desktop.files.write('note.txt', '');
  await desktop.open('note.txt');
  await waitForWindow('note.txt');
  await desktop.write('Hello, desktop');
  await waitForWindow('^[*].*note.txt'); // The editor marks unsaved changes with a star.
  await desktop.press(['ctrl', 's']);
  await waitForWindow('^[^*]*note.txt');
  await writeFile('desktop.png', await desktop.screenshot());
  console.log(await desktop.files.read('note.txt'));
} finally {
  await desktop.kill();
}
