"""A Celery chord whose branches run in worker processes.

export OTEL_FANOUT_LEDGER=postgresql://... CELERY_BROKER_URL=redis://... CELERY_RESULT_BACKEND=redis://...
celery --workdir examples --app celery_chord worker &
python examples/celery_chord.py
"""

from celery import Celery, chord
from opentelemetry import trace
from opentelemetry.instrumentation.celery import CeleryInstrumentor
from opentelemetry.sdk.trace import TracerProvider

from otel_fanout import Manifest, attest, branch, fan_out, install, merged

trace.set_tracer_provider(TracerProvider())
install()  # in the parent and in the workers
CeleryInstrumentor().instrument()  # carries the trace context

app = Celery("celery_chord")
REGIONS = ["eu", "us", "asia"]
CRAWL = Manifest(name="crawl", deadline="5m", required=REGIONS, join={"span": "run/publish"})


@app.task(name="crawl", bind=True, acks_late=True, reject_on_worker_lost=True)
def crawl(task, region):
    with branch(region, attempt=task.request.id):
        pages = {"region": region, "pages": 3}
        attest(pages, verified=pages["pages"] > 0)
    return pages


@app.task(name="publish")
def publish(results):
    merged(results)
    return sum(result["pages"] for result in results)


def run(regions):
    with fan_out(CRAWL) as crawling:
        chord(crawl.s(region) for region in regions)(publish.s()).get(timeout=60)
    return crawling.verdict()


if __name__ == "__main__":
    print(run(REGIONS))
    print(run(REGIONS[:2]))
