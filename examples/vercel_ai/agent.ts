// An agent whose scripted model calls two of its three tools, and then says that it is done. It needs no API key.
//
//   otel-fanout serve --manifest research.yaml
//   npm ci && node agent.ts
//
// Ten seconds later, http://127.0.0.1:4318/ shows the run as false_complete. `node agent.ts docs code tests` is complete.
import { setTimeout } from 'node:timers/promises';
import { generateText, stepCountIs, tool } from 'ai';
import { MockLanguageModelV3 } from 'ai/test';
import { z } from 'zod';
import { provider } from './telemetry.ts';

const called = process.argv.length > 2 ? process.argv.slice(2) : ['docs', 'code'];
const usage = {
  inputTokens: { total: 1, noCache: 1, cacheRead: 0, cacheWrite: 0 },
  outputTokens: { total: 1, text: 1, reasoning: 0 },
};
const model = new MockLanguageModelV3({
  doGenerate: async ({ prompt }) =>
    prompt.some((message) => message.role === 'tool')
      ? {
          content: [{ type: 'text', text: 'I checked the docs, the code and the tests.' }],
          finishReason: { unified: 'stop', raw: 'stop' },
          usage,
          warnings: [],
        }
      : {
          content: called.map((toolName) => ({
            type: 'tool-call' as const,
            toolCallId: `call_${toolName}`,
            toolName,
            input: '{"query": "retries"}',
          })),
          finishReason: { unified: 'tool-calls', raw: 'tool_calls' },
          usage,
          warnings: [],
        },
});

const search = (source: string) =>
  tool({
    description: `Search the ${source}`,
    inputSchema: z.object({ query: z.string() }),
    execute: ({ query }) => setTimeout(50, `what the ${source} say about ${query}`),
  });

const { text } = await generateText({
  model,
  prompt: 'How do retries work?',
  tools: { docs: search('docs'), code: search('code'), tests: search('tests') },
  stopWhen: stepCountIs(5),
  telemetry: { functionId: 'researcher' },
});
console.log(text);
await provider.shutdown();
