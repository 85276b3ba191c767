"""The places that a files output writes to, each on loopback, and a reader of what is finished there."""

import base64
import csv
import hmac
import io
import json
import tempfile
import urllib.parse
import urllib.request
from xml.etree import ElementTree

import boto3
import duckdb
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from conftest import ROOT, free_port
from databases import KEY, NODE_PROGRAMS, PASSWORD, Database

WEED = ROOT / "target/tools/seaweedfs/bin/weed"


def duck(sql):
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as database:
        result = database.execute(sql)
        names = [column[0] for column in result.description]
        return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


def parse(name, content):
    """A file's rows, with every value as text."""
    if name.endswith(".parquet"):
        with tempfile.NamedTemporaryFile() as file:
            file.write(content)
            file.flush()
            rows = duck(f"SELECT * FROM read_parquet('{file.name}')")
    elif name.endswith(".csv"):
        rows = csv.DictReader(io.StringIO(content.decode()))
    else:
        rows = map(json.loads, content.splitlines())
    return [{column: str(value) for column, value in row.items()} for row in rows]


class Lake:
    """Reads one folder as its users would, and fails if a finished file is unreadable or ever changes."""

    def __init__(self, store, prefix):
        self.store, self.prefix, self.seen = store, prefix, {}

    def names(self):
        return sorted(it.removeprefix(f"{self.prefix}/") for it in self.store.names(self.prefix))

    def rows(self):
        """Each with its folder, in the order of the files' names."""
        finished = [name for name in self.names() if not name.split("/")[-1].startswith(("_", "."))]
        assert set(self.seen) <= set(finished)
        for name in finished:
            content = self.store.read(f"{self.prefix}/{name}")
            if name not in self.seen:
                self.seen[name] = content, parse(name, content)
            assert content == self.seen[name][0]
        return [(name.rpartition("/")[0], row) for name in finished for row in self.seen[name][1]]


class LocalFolder:
    def __init__(self, data):
        self.outputs = data / "outputs"

    def section(self, prefix):
        return f"kind = 'files'\npath = '{prefix}'\n"

    def names(self, prefix):
        return [str(it.relative_to(self.outputs)) for it in (self.outputs / prefix).rglob("*.*")]

    def read(self, name):
        return (self.outputs / name).read_bytes()


class ObjectStore(Database):
    """It has the bucket `lake`. `url(port)` is the connection string."""

    commit = b".progress HTTP"

    def section(self, prefix):
        return f"kind = 'files'\nurl = '{self.scheme}://lake/{prefix}'\ncredentials_env = 'OUTPUT_URL'\n"


class SeaweedFs(ObjectStore):
    scheme = "s3"
    # By which a request is known to stage, commit, publish and clear up.
    steps = (b".staged HTTP", ObjectStore.commit, b"/part-", b"?delete")

    def __init__(self):
        super().__init__()
        identity = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": PASSWORD}]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity | {"actions": ["Admin"]}]}))
        self.s3 = boto3.client(
            "s3",
            endpoint_url=f"http://{self.host}:{self.port}",
            region_name="us-east-1",
            aws_access_key_id="test",
            aws_secret_access_key=PASSWORD,
            config=Config(retries={"total_max_attempts": 1}, proxies={}),
        )
        ports = [f"{part}.port{grpc}" for part in ("master", "volume", "filer") for grpc in ("", ".grpc")]
        self.spawn(
            *[WEED, "server", f"-dir={self.folder}", f"-ip={self.host}", f"-ip.bind={self.host}"],
            *["-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=64"],
            *["-volume.max=50", "-volume.minFreeSpace=0", "-s3", "-s3.config=s3.json"],
            *[f"-s3.ip.bind={self.host}", f"-s3.port={self.port}", "-s3.port.iceberg=0"],
            *[f"-{name}={free_port()}" for name in [*ports, "s3.port.grpc"]],
            *[f"-{part}.localSocket={self.folder}/{part}.sock" for part in ("filer", "s3")],
            probe=self.make_bucket,
        )

    def make_bucket(self):
        try:
            if not self.s3.list_buckets().get("Buckets"):
                self.s3.create_bucket(Bucket="lake")
            self.s3.put_object(Bucket="lake", Key="probe", Body=b"probe")
        except (BotoCoreError, ClientError) as error:
            raise OSError(error) from error

    def url(self, port=None):
        return f"Endpoint=http://{self.host}:{port or self.port};AccessKeyId=test;SecretAccessKey={PASSWORD}"

    def names(self, prefix):
        listed = self.s3.list_objects_v2(Bucket="lake", Prefix=f"{prefix}/")
        return [it["Key"] for it in listed.get("Contents", [])]

    def read(self, name):
        return self.s3.get_object(Bucket="lake", Key=name)["Body"].read()


class AzuriteBlobs(ObjectStore):
    scheme = "az"
    steps = (b".staged HTTP", ObjectStore.commit, b"/part-", b"DELETE /")

    def __init__(self):
        super().__init__()
        fields = {"sp": "rwdlc", "ss": "b", "srt": "sco", "st": "", "se": "2999-01-01", "sip": "", "spr": ""}
        fields["sv"] = "2019-12-12"
        signed = "".join(f"{it}\n" for it in ["account", *fields.values()]).encode()
        fields["sig"] = base64.b64encode(hmac.digest(base64.b64decode(KEY), signed, "sha256")).decode()
        self.signature = urllib.parse.urlencode({name: value for name, value in fields.items() if value})
        self.spawn(
            *[NODE_PROGRAMS / "azurite-blob", "--blobHost", self.host, "--blobPort", str(self.port)],
            *["--inMemoryPersistence", "--disableTelemetry", "--silent"],
            environment={"AZURITE_ACCOUNTS": f"account:{KEY}"},
            probe=lambda: self.call("", "PUT", restype="container"),
        )

    def call(self, path, method="GET", **query):
        url = f"http://{self.host}:{self.port}/account/lake{urllib.parse.quote(path)}"
        request = urllib.request.Request(
            f"{url}?{urllib.parse.urlencode(query)}&{self.signature}", method=method
        )
        with urllib.request.urlopen(request, timeout=30) as response:
            return response.read()

    def url(self, port=None, *, signature=False):
        secret = (
            f"SharedAccessSignature={self.signature}"
            if signature
            else f"AccountName=account;AccountKey={KEY}"
        )
        return f"BlobEndpoint=http://{self.host}:{port or self.port}/account;{secret}"

    def names(self, prefix):
        listed = self.call("", restype="container", comp="list", prefix=f"{prefix}/")
        return [it.text for it in ElementTree.fromstring(listed).iterfind("Blobs/Blob/Name")]

    def read(self, name):
        return self.call(f"/{name}")


STORES = {"s3": SeaweedFs, "blob": AzuriteBlobs}
