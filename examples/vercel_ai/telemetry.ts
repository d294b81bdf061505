import { OpenTelemetry } from '@ai-sdk/otel';
import { OTLPTraceExporter } from '@opentelemetry/exporter-trace-otlp-proto';
import { BatchSpanProcessor, NodeTracerProvider } from '@opentelemetry/sdk-trace-node';
import { registerTelemetry } from 'ai';

const receiver = process.env.RECEIVER_URL ?? 'http://127.0.0.1:4318/v1/traces';
const urls = process.env.BACKEND_URL ? [process.env.BACKEND_URL, receiver] : [receiver];

export const provider = new NodeTracerProvider({
  spanProcessors: urls.map((url) => new BatchSpanProcessor(new OTLPTraceExporter({ url }))),
});
provider.register();
registerTelemetry(new OpenTelemetry());
