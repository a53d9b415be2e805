import { SERVICES_DIR } from '../../../core/host-paths.ts';
import { SERVICE_PORTS } from '../../../core/service-ports.ts';
import { shellQuoted } from '../../../core/shell-words.ts';
import { BUNDLED_NODE } from '../../../kernels/protocol.ts';
import { MAX_IMAGE_BYTES, MAX_IMAGE_SIDE } from '../images.ts';

export const NO_BROWSER = 90;
const LOAD_TIMEOUT_MS = 20_000;

/** It speaks CDP inside the sandbox, so that the server parses nothing of a browser's. */
const PROGRAM = `const [url, fullPage] = process.argv.slice(1);
const say = (text, code) => process.stderr.write(text, () => process.exit(code));
process.on('uncaughtException', (error) => say(error.message, 1));
const socket = new WebSocket('ws://127.0.0.1:${SERVICE_PORTS.cdp}/'), waiting = new Map();
let id = 0, sessionId;
const next = (key) => new Promise((resolve) => waiting.set(key, resolve));
const ask = async (method, params) => {
  socket.send(JSON.stringify({ id: ++id, sessionId, method, params }));
  const { result, error } = await next(id);
  if (error) throw new Error(error.message);
  return result;
};
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
socket.onerror = socket.onclose = () => say('The browser did not answer', 1);
socket.onmessage = ({ data }) => {
  const message = JSON.parse(data);
  if (message.method === 'Page.javascriptDialogOpening') ask('Page.handleJavaScriptDialog', { accept: true });
  waiting.get(message.id ?? message.method)?.(message);
};
socket.onopen = async () => {
  const { targetId } = (await ask('Target.getTargets')).targetInfos.findLast(({ type }) => type === 'page');
  ({ sessionId } = await ask('Target.attachToTarget', { targetId, flatten: true }));
  await ask('Page.enable');
  await ask('Page.bringToFront');
  if (url) {
    const loaded = next('Page.loadEventFired');
    const { errorText, loaderId } = await ask('Page.navigate', { url });
    if (errorText && !errorText.includes('RESPONSE_CODE')) throw new Error(url + ' did not load: ' + errorText);
    if (loaderId) await Promise.race([loaded, pause(${LOAD_TIMEOUT_MS})]);
    await pause(200);
  }
  const { width, height } = (await ask('Page.getLayoutMetrics')).cssContentSize;
  const clip = { x: 0, y: 0, width: Math.min(width, ${MAX_IMAGE_SIDE}), height: Math.min(height, ${MAX_IMAGE_SIDE}), scale: 1 };
  const area = fullPage && { clip, captureBeyondViewport: true };
  let picture;
  for (const form of [{ format: 'png' }, { format: 'jpeg', quality: 70 }, { format: 'jpeg', quality: 20 }]) {
    picture = Buffer.from((await ask('Page.captureScreenshot', { ...form, ...area })).data, 'base64');
    if (picture.length <= ${MAX_IMAGE_BYTES}) break;
  }
  const page = (await ask('Target.getTargetInfo', { targetId })).targetInfo;
  const cut = fullPage && height > clip.height ? ' The picture ends ' + (height - clip.height) + ' pixels before the page.' : '';
  process.stdout.write(picture, () => say(JSON.stringify(page.title.slice(0, 200)) + ' at ' + page.url.slice(0, 500) + '.' + cut, 0));
};`;

/** Takes a URL and a flag for the whole page, either of which may be empty. The picture goes to stdout, and words to stderr. */
export const PAGE_SCRIPT = `[ -e ${SERVICES_DIR}/browser ] || exit ${NO_BROWSER}
NODE_OPTIONS= exec ${BUNDLED_NODE.join(' ')} --experimental-websocket --no-warnings -e ${shellQuoted(PROGRAM)} -- "$@"`;
