"""How a Kafka input logs in, and what it may reach."""

import contextlib
import json
import ssl
import urllib.error

import pytest
from job_user import eventually
from kafka_broker import Broker
from kafka_peers import KafkaUser, Topic
from keyed import KeyedServer, key_entry, write_certificate

PASSWORD = "hunter2/é"
QUOTED = "hunter2%2F%C3%A9"


def test_tls_and_each_login_work_and_a_refusal_shows_its_cause_and_no_secret(make_server, tmp_path):
    for name in "own", "other":
        (tmp_path / name).mkdir()
        write_certificate(tmp_path / name)
    own, other = tmp_path / "own/cert.pem", tmp_path / "other/cert.pem"
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(own, tmp_path / "own/key.pem")
    with contextlib.closing(Broker(tls, {"ann": PASSWORD})) as broker:
        host = f"127.0.0.1:{broker.port}"
        hub = f"Endpoint=sb://{host}/;SharedAccessKeyName=read;SharedAccessKey=hunter2=;EntityPath=rides"
        broker.passwords["$ConnectionString"] = hub
        login = {"sasl.mechanism": "PLAIN", "sasl.username": "ann", "sasl.password": PASSWORD}
        Topic(broker, **login, **{"security.protocol": "sasl_ssl", "ssl.ca.location": own}).send(
            0, [{"n": 1}]
        )
        working = {
            "plain": f"kafka://ann:{QUOTED}@{host}?sslrootcert={own}",
            "scram256": f"kafka://ann:{QUOTED}@{host}?mechanism=scram-sha-256&sslmode=verify-full",
            "scram512": f"kafka://ann:{QUOTED}@{host}?mechanism=SCRAM-SHA-512&sslmode=verify-full",
            "hub": hub,
        }
        refused = {
            "password": (f"kafka://ann:hunter2@{host}?sslmode=verify-full", "Invalid username or password"),
            "authority": (f"kafka://ann:{QUOTED}@{host}?sslrootcert={other}", "invalid peer certificate"),
            "name": (
                f"kafka://ann:{QUOTED}@localhost:{broker.port}?sslmode=verify-full",
                "certificate not valid for name",
            ),
            "scram": (
                f"kafka://ann:hunter2@{host}?mechanism=scram-sha-256&sslrootcert={own}",
                "Invalid username",
            ),
            "clear": (f"kafka://ann:{QUOTED}@{host}", "if it needs TLS, add sslmode=verify-full"),
            "anonymous": (f"kafka://{host}?sslrootcert={own}", "if it needs a login"),
        }
        urls = working | {name: url for name, (url, _) in refused.items()}
        # SSL_CERT_FILE stands for the system's authorities.
        environment = {f"URL_{name}": url for name, url in urls.items()} | {"SSL_CERT_FILE": str(own)}
        server = make_server("--log-level", "debug", environment=environment).start()
        user = KafkaUser(server, None)
        for name in urls:
            user.run(name, url=f"url_env = 'URL_{name}'")
        for name in working:
            assert user.numbers(name, 1) == [1]
        for name, (_, cause) in refused.items():
            user.wait(name, lambda it, cause=cause: it["last_error"] and cause in it["last_error"]["message"])
            assert user.call(f"/{name}")["state"] == "waiting"
        assert "hunter2" not in json.dumps(user.call("")) + server.log.read_text()
        with pytest.raises(urllib.error.HTTPError) as refusal:
            user.define("j", "SELECT n FROM rides", url=f"url = '{working['plain']}'")
        message = refusal.value.read().decode()
        assert "url_env" in message and "hunter2" not in message


def test_hosts_variables_and_files_must_be_listed_and_so_must_the_brokers_that_kafka_advertises(tmp_path):
    with contextlib.closing(Broker()) as listed, contextlib.closing(Broker()) as unlisted:
        here, there = f"127.0.0.1:{listed.port}", f"127.0.0.1:{unlisted.port}"
        Topic(listed).send(0, [{"n": 1}])
        server = KeyedServer(
            tmp_path, key_entry("admin"), f'job_hosts = ["{here}"]\njob_variables = ["JOB_*"]'
        )
        server.environment = {"JOB_URL": f"kafka://{here},{there}", "OTHER_URL": f"kafka://{here}"}

        def apply(url, reference=None):
            query, table = "SELECT r.n FROM rides r", ""
            if reference:
                query += " JOIN prices p ON p.n = r.n"
                table = f"references.prices = {{ {reference}, query = 'SELECT 1' }}"
            toml = f"""name = 'j'\nquery = '{query}'\ninputs.rides = {{ kafka = 'rides', {url} }}
                outputs.output = {{ kind = 'sqlite', path = 'out.db', table = 't' }}\n{table}"""
            return server.fetch("/admin/jobs", "POST", "admin", body={"toml": toml})

        def status():
            return json.loads(server.fetch("/admin/jobs/j", key="admin")[1])

        with server:
            allowed = f"url = 'kafka://{here}'"
            for *definition, cause in [
                (f"url = 'kafka://{there}'", f"--job-hosts does not list {there}"),
                ("url_env = 'JOB_URL'", f"--job-hosts does not list {there}"),
                ("url_env = 'OTHER_URL'", "--job-variables does not list OTHER_URL"),
                (f"url = 'kafka://{here}?sslrootcert={server.certificate}'", "--job-files does not list"),
                (allowed, f"url = 'postgres://u@{there}/d'", f"--job-hosts does not list {there}"),
                (allowed, "url_env = 'OTHER_URL'", "--job-variables does not list OTHER_URL"),
                (
                    allowed,
                    f"url = 'mysql://u@{here}/d?sslrootcert={server.certificate}'",
                    "--job-files does not",
                ),
                (allowed, "path = '../out.db'", "inside the server's outputs folder"),
            ]:
                code, message = apply(*definition)
                assert code == 400 and cause in message
            listed.advertised_port = unlisted.port
            assert apply(allowed)[0] == 200
            error = eventually(lambda: status()["last_error"])["message"]
            assert f"advertises a broker, and the server's --job-hosts does not list {there}" in error
            assert status()["backlog"] == 0
            listed.advertised_port = listed.port
            eventually(lambda: status()["backlog"] == 1)
            # The leader moves there while the job reads, and the broker that it leaves goes down.
            listed.advertised_port, accepted = unlisted.port, listed.accepted
            eventually(lambda: listed.accepted > accepted)
            listed.is_down = True
            eventually(lambda: "closed the connection" in status()["last_error"]["message"])
            assert unlisted.accepted == 0
