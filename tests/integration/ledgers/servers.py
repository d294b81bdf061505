"""Real PostgreSQL, PgBouncer and Redis servers on loopback."""

import os
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from tests.support import eventually

PASSWORD = "s3cret-pa55word"
# The servers refuse to run as root.
SERVER_USER = "postgres" if os.geteuid() == 0 else None


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def postgres_programs():
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *filter(None, [shutil.which("initdb")])]
    return Path(found[0]).parent if found else None


class Postgres:
    def __enter__(self):
        self._programs = postgres_programs()
        assert self._programs, "PostgreSQL's server programs are not installed"
        self._folder, self.port, self._names = Path(tempfile.mkdtemp()), free_port(), count()
        (self._folder / "password").write_text(PASSWORD)
        if SERVER_USER:
            shutil.chown(self._folder, SERVER_USER)
        self._run(
            "initdb", "--username=fanout", "--auth=scram-sha-256", "--pwfile=password", "--no-sync", "--encoding=UTF8"
        )
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self._folder)

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata=data", *arguments]
        subprocess.run(command, cwd=self._folder, user=SERVER_USER, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-c listen_addresses=127.0.0.1 -c port={self.port} -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "--wait", "--log=log", f"--options={options}")

    def stop(self):
        """As in a crash: without a checkpoint."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    @property
    def pid(self):
        return int((self._folder / "data/postmaster.pid").read_text().split()[0])

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def url(self, database):
        return f"postgresql://fanout:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        import psycopg

        name = f"ledger_{next(self._names)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


@contextmanager
def pgbouncer(postgres):
    """In transaction mode, with few server connections, which it hands out in turn. Yields its port."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "users").write_text(f'"fanout" "{PASSWORD}"\n')
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        command = [shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", "--quiet", "pgbouncer.ini"]
        with subprocess.Popen(command, cwd=folder, user=SERVER_USER) as server:
            try:
                eventually(lambda: listens(port))
                yield port
            finally:
                server.kill()


@contextmanager
def relay(postgres, before_request=lambda: None, before_answer=lambda: None):
    """A way to the server on which the two functions can hold up what is passed on. Yields its port."""

    def pump(source, target, before):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                before()
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", postgres.port)) as upstream:
                threading.Thread(target=pump, args=(self.request, upstream, before_request), daemon=True).start()
                pump(upstream, self.request, before_answer)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextmanager
def redis():
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: listens(port))
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.terminate()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
