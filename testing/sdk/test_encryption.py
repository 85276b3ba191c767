"""Encryption at rest, on a server and in a cluster."""

import contextlib
import json
import re
import urllib.request
from types import SimpleNamespace

import oci
import psycopg
import pytest
from aws_helpers import Queue, bodies
from botocore.exceptions import ClientError
from cluster import ReplicatedPostgres
from cryptography.hazmat.primitives.asymmetric import rsa
from job_user import JobUser, eventually
from keyed import KeyedServer, key_entry, oci_identity

FLAG = "--encryption-key-file"
PLACES = ["body", "attribute", "group", "dedup", "event", "query", "row"]


@pytest.fixture
def keys(fanwise, tmp_path):
    """Key files: `old` and `new` have one key each, and the others both, in the order of their names."""
    files = {name: tmp_path / f"{name}.keys" for name in ["old", "new", "old_new", "new_old"]}
    ids = {
        f"{name}_id": fanwise("encryption", "add-key", files[name]).stdout.split()[3]
        for name in ["old", "new"]
    }
    for name in "old_new", "new_old":
        files[name].write_text("".join(files[it].read_text() for it in name.split("_")))
    return SimpleNamespace(**files, **ids)


@pytest.fixture(scope="module")
def postgres():
    with contextlib.closing(ReplicatedPostgres()) as server:
        server.make_quick()
        yield server


def fill(server, has_sqlite=False):
    """Puts the text `private-PLACE` in each place where users' text is kept."""
    user = JobUser(server)
    queue = Queue(user.sqs, "orders.fifo", DeduplicationScope="messageGroup")
    for number in range(8):
        queue.send(
            f"private-body {number}",
            MessageGroupId=f"private-group-{number}",
            MessageDeduplicationId="private-dedup",
            MessageAttributes={"note": {"DataType": "String", "StringValue": "private-attribute"}},
        )
    Queue(user.sqs, "rows")
    query = "SELECT LAG(v) OVER (LIMIT DURATION(hour, 1)) AS previous, 'private-query' AS q FROM events"
    user.run("lag", "kind = 'queue'\nqueue = 'rows'", query)
    user.publish({"v": "private-event"})
    user.wait("lag", lambda it: it["outputs"][0]["written"] == 1)
    if has_sqlite:
        user.run(
            "table", "kind = 'sqlite'\npath = 'rows.db'\ntable = 't'", "SELECT 'private-row' AS r FROM events"
        )
        user.publish({"v": "private-event"})
        user.wait("table", lambda it: it["outputs"][0]["written"] >= 1)


def check_whole(server):
    user = JobUser(server)
    assert sorted(bodies(user.drain("orders.fifo"))) == [f"private-body {number}" for number in range(8)]
    written = user.caught_up("lag")["outputs"][0]["written"]
    user.publish({"v": "last"})
    user.wait("lag", lambda it: it["outputs"][0]["written"] > written)
    assert json.loads(user.drain("rows")[-1]["Body"])["previous"] == "private-event"


def shown(contents):
    return {it for it in PLACES if any(f"private-{it}".encode() in content for content in contents)}


def files_of(folder):
    """The store's own files. Those under `outputs` are the user's databases."""
    return {it.name: it.read_bytes() for it in folder.iterdir() if it.is_file()}


def rows_of(url):
    with psycopg.connect(url) as connection:
        sql = """SELECT key || value FROM fanwise.records UNION ALL SELECT content FROM fanwise.editions
            UNION ALL SELECT content FROM fanwise.commits
            UNION ALL SELECT secret || private_key FROM fanwise.charter ORDER BY 1"""
        return [row[0] for row in connection.execute(sql)]


def needed(server):
    with urllib.request.urlopen(f"{server.endpoint}/admin/encryption", timeout=60) as response:
        status = json.load(response)
    return {it["id"] for it in status["keys"] if it["needed"]} | (
        {"plain"} if status["has_plain_text"] else set()
    )


def restart(server, key_file):
    """Starts it anew with another key file, or none."""
    if server.process and server.process.poll() is None:
        assert server.stop() == 0
    others = (
        server.arguments[: server.arguments.index(FLAG)] if FLAG in server.arguments else server.arguments
    )
    server.arguments = [*others, *([FLAG, key_file] if key_file else [])]
    return server.start()


def refusal(server, key_file):
    with pytest.raises(AssertionError, match="did not start"):
        restart(server, key_file)
    return server.log.read_text().splitlines()[-1]


def test_a_folder_is_encrypted_by_a_start_and_its_key_rotates(server, keys, fanwise):
    fill(server)
    assert needed(server) == {"plain"}
    server.stop()
    assert shown(files_of(server.data).values()) >= {"body", "attribute", "group", "event", "query"}
    restart(server, keys.old).kill()
    before = files_of(server.data)
    assert shown(before.values()) == set()
    assert FLAG in refusal(server, None)
    assert keys.old_id in refusal(server, keys.new)
    assert files_of(server.data) == before

    restart(server, keys.new_old)
    eventually(lambda: needed(server) == {keys.new_id})
    status = fanwise("encryption", "status", "--endpoint", server.endpoint).stdout
    assert re.search(f"{keys.new_id} +encrypts new data\n{keys.old_id} +needed only by backups", status)
    check_whole(restart(server, keys.new))
    assert keys.new.read_text().strip() not in server.log.read_text()


def test_a_backup_is_encrypted_whole_and_restores_only_with_its_key(make_server, keys, fanwise, tmp_path):
    server, restored, file = make_server(FLAG, keys.old).start(), make_server(), tmp_path / "backup"
    fill(server, has_sqlite=True)
    assert keys.old_id in fanwise("backup", file, "--endpoint", server.endpoint).stdout
    assert shown([file.read_bytes(), *files_of(server.data).values()]) == set()
    restored.data.mkdir()
    for command in ["verify", file], ["restore", file, "--data", restored.data]:
        assert FLAG in fanwise(*command).stderr
        assert keys.old_id in fanwise(*command, FLAG, keys.new).stderr
        assert list(restored.data.iterdir()) == []
        assert fanwise(*command, FLAG, keys.new_old).returncode == 0
    assert shown(files_of(restored.data).values()) == set()
    assert shown([(restored.data / "outputs/rows.db").read_bytes()]) == {"row"}
    assert "is whole" in fanwise("verify", restored.data, FLAG, keys.new).stdout
    check_whole(restart(restored, keys.new))


def test_a_key_file_inside_the_data_folder_is_refused(server, keys):
    inside = keys.old.rename(server.data / "keys")
    assert "inside the data folder" in refusal(server, inside)


def test_a_cluster_is_encrypted_and_rotates_its_key_node_by_node(postgres, make_server, keys):
    url = postgres.create("rotating")
    one, other = (make_server("--allow-unsafe-store", "--store", url) for _ in range(2))
    fill(one.start())
    assert "stop every node" in refusal(other, keys.old)
    one.stop()
    assert shown(rows_of(url)) >= {"body", "attribute", "group", "event", "query"}

    restart(one, keys.old)
    eventually(lambda: needed(one) == {keys.old_id})
    one.stop()
    before = rows_of(url)
    assert shown(before) == set()
    assert FLAG in refusal(other, None)
    assert keys.old_id in refusal(other, keys.new)
    assert rows_of(url) == before

    restart(one, keys.old)
    assert f"lacks the encryption key {keys.new_id}" in refusal(other, keys.new_old)
    restart(one, keys.old_new)
    restart(other, keys.new_old)
    Queue(other.client("sqs"), "made-meanwhile")
    assert needed(one) == {keys.old_id, keys.new_id}
    restart(one, keys.new_old)
    eventually(lambda: needed(other) == {keys.new_id})
    other.stop()
    check_whole(restart(one, keys.new))
    assert shown(rows_of(url)) == set()


def test_a_backup_founds_an_encrypted_cluster(postgres, make_server, keys, fanwise, tmp_path):
    server, url, file = make_server(FLAG, keys.old).start(), postgres.create("founded"), tmp_path / "backup"
    fill(server)
    fanwise("backup", file, "--endpoint", server.endpoint)
    assert keys.old_id in fanwise("restore", file, "--store", url, FLAG, keys.new).stderr
    assert fanwise("restore", file, "--store", url, FLAG, keys.new_old).returncode == 0
    assert shown(rows_of(url)) == set()
    check_whole(make_server("--allow-unsafe-store", "--store", url, FLAG, keys.new).start())


def test_with_access_keys_the_attributes_say_whether_data_is_encrypted(keys, tmp_path):
    identity = oci_identity(tmp_path, "admin", rsa.generate_private_key(65537, 2048))
    server = KeyedServer(tmp_path, key_entry("admin", more='oci_public_key_file = "admin.pem"'))
    sqs, sns, user = server.client("sqs"), server.client("sns"), server.oci(identity)
    kms, models = {"KmsMasterKeyId": "alias/orders"}, oci.queue.models
    with server:
        plain, topic = Queue(sqs, "plain"), sns.create_topic(Name="news")["TopicArn"]
        queue = user.create_queue("orders")
        wishes = [
            lambda: Queue(sqs, "managed", SqsManagedSseEnabled=True),
            lambda: Queue(sqs, "own", **kms),
            lambda: sqs.set_queue_attributes(QueueUrl=plain.url, Attributes=kms),
            lambda: sns.create_topic(Name="own", Attributes=kms),
            lambda: sns.set_topic_attributes(
                TopicArn=topic, AttributeName="KmsMasterKeyId", AttributeValue="alias/orders"
            ),
            lambda: user.admin.update_queue(queue, models.UpdateQueueDetails(custom_encryption_key_id="key")),
        ]

        def claims():
            user.admin.base_client.session.close()
            return [
                plain.attribute("KmsMasterKeyId"),
                sns.get_topic_attributes(TopicArn=topic)["Attributes"].get("KmsMasterKeyId"),
                user.admin.get_queue(queue).data.custom_encryption_key_id,
            ]

        assert plain.attribute("SqsManagedSseEnabled") == "false"
        Queue(sqs, "declined", SqsManagedSseEnabled=False, KmsMasterKeyId="")
        for wish in wishes:
            with pytest.raises((ClientError, oci.exceptions.ServiceError), match=FLAG):
                wish()

        restart(server, keys.old)
        assert (plain.attribute("SqsManagedSseEnabled"), claims()) == ("true", [None] * 3)
        for wish in wishes:
            wish()
        assert claims() == ["alias/orders", "alias/orders", "key"]


def test_a_key_id_from_before_there_were_access_keys_is_not_reported(server, tmp_path):
    Queue(server.client("sqs"), "orders", KmsMasterKeyId="alias/orders")
    server.stop()
    keyed = KeyedServer(tmp_path, key_entry("admin"))
    keyed.data = server.data
    with keyed:
        queue = Queue(keyed.client("sqs"), "orders")
        assert [queue.attribute(it) for it in ("KmsMasterKeyId", "SqsManagedSseEnabled")] == [None, "false"]


def test_key_new_sets_a_new_server_up_with_encryption(fanwise, make_server, tmp_path):
    config, key_file = tmp_path / "fanwise.toml", tmp_path / "fanwise.keys"
    fanwise("key", "new", "--no-encryption", "--config", tmp_path / "plain.toml")
    assert not key_file.exists()
    # As the installation for systemd leaves it.
    config.touch()
    config.chmod(0o640)
    assert "Keep a copy" in fanwise("key", "new", "--config", config).stderr
    first = key_file.read_text()
    assert fanwise("key", "new", "shop", "--config", config).returncode == 0
    server = make_server("--config", config).start()
    assert "format 2" in (server.data / "format").read_text()

    link = tmp_path / "link"
    link.symlink_to(key_file)
    fanwise("encryption", "add-key", link)
    fanwise("encryption", "add-key", link, "--spare")
    assert key_file.read_text().splitlines(keepends=True).index(first) == 1
    assert len(key_file.read_text().split()) == 3
    assert [it.stat().st_mode & 0o777 for it in (config, key_file)] == [0o640] * 2
