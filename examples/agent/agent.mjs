// A small agent with no dependencies and no state of its own. docs/own-agent.md shows how to run it.
import { askModel, budget, lastReply } from './broker.mjs';
import { findTools } from './tools.mjs';

const MAX_TURNS = 50;
const MAX_RESULT_CHARACTERS = 16_000;
const INSTRUCTIONS = 'Do the task with your tools. When it is done, say in a few lines what you did.';
const INTERRUPTED =
  'You were restarted during this call. Your files are kept. Check what happened before you repeat it.';

const [model, task] = process.argv.slice(2);
if (!task) {
  console.error('Usage: node agent.mjs <provider/model> <task>');
  process.exit(2);
}

const tools = await findTools();
const declared = tools.map(({ run: _, ...tool }) => ({ type: 'function', function: tool }));

/** A failure, a denial too, is a result that the model can act on. */
async function use({ name, arguments: input }) {
  console.log(`> ${name} ${input}`);
  try {
    const tool = tools.find((candidate) => candidate.name === name);
    if (!tool) throw new Error(`There is no tool ${name}`);
    return (await tool.run(JSON.parse(input || '{}'))).slice(0, MAX_RESULT_CHARACTERS);
  } catch (error) {
    return `Error: ${error.message}`;
  }
}

const ask = (messages) => askModel({ model, messages, tools: declared, max_completion_tokens: 4096 });

async function answer({ tool_calls }, resultOf) {
  const messages = [];
  for (const call of tool_calls)
    messages.push({ role: 'tool', tool_call_id: call.id, content: await resultOf(call.function) });
  return ask(messages);
}

async function work() {
  let reply = await lastReply();
  if (!reply) {
    reply = await ask([
      { role: 'system', content: INSTRUCTIONS },
      { role: 'user', content: task },
    ]);
  } else if (reply.tool_calls?.length) {
    console.log('Resuming from the history');
    // Whether those calls took effect is not known, and some must not be made twice.
    reply = await answer(reply, () => INTERRUPTED);
  }
  for (let turns = 0; reply.tool_calls?.length; turns++) {
    if (turns === MAX_TURNS) throw new Error(`The task is not done after ${MAX_TURNS} turns`);
    reply = await answer(reply, use);
  }
  return reply.content;
}

try {
  console.log(await work());
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
const { spent } = await budget();
console.log(`Used ${spent.tokens} tokens and $${spent.usd}`);
