import { createServer } from 'node:http';

const { PORT, GREETING = 'Hello' } = process.env;

createServer((request, response) => {
  console.log(request.method, request.url);
  response.end(`${GREETING} from a sandbox\n`);
}).listen(PORT);
