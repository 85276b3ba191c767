"""A server with access keys and TLS, and the official SDKs pointed at it."""

import base64
import datetime
import hashlib
import ipaddress
import json
import ssl
import urllib.error
import urllib.request

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from harness import Server
from oci_user import OciUser, throwaway_config

ACCOUNT = "000000000000"
PEM = serialization.Encoding.PEM


def secret_of(key):
    return f"secret-of-{key}-0123456789"


def key_entry(key, actions=("*",), resources=("*",), more=""):
    rule = f"{{ actions = {json.dumps(actions)}, resources = {json.dumps(resources)} }}"
    return f'[keys.{key}]\nsecret = "{secret_of(key)}"\nallow = [{rule}]\n{more}\n'


def write_certificate(folder, days=1):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(f"CN=fanwise-{days}")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + days * day)
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    (folder / "cert.pem").write_bytes(certificate.public_bytes(PEM))
    (folder / "key.pem").write_bytes(private_pem(key))


def private_pem(key):
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def oci_identity(folder, name, key):
    """Writes the public key as NAME.pem, and gives the SDK's configuration."""
    info = serialization.PublicFormat.SubjectPublicKeyInfo
    (folder / f"{name}.pem").write_bytes(key.public_key().public_bytes(PEM, info))
    fingerprint = (
        hashlib.md5(key.public_key().public_bytes(serialization.Encoding.DER, info)).digest().hex(":")
    )
    return throwaway_config() | {"fingerprint": fingerprint, "key_content": private_pem(key).decode()}


def code_of(call, **parameters):
    """The error code that a boto3 call ends with, or None."""
    try:
        call(**parameters)
    except ClientError as error:
        return error.response["Error"]["Code"]
    return None


class KeyedServer(Server):
    def __init__(self, folder, keys, settings="", days=1):
        write_certificate(folder, days)
        self.config, self.certificate = folder / "fanwise.toml", str(folder / "cert.pem")
        self.config.write_text(f'[server]\ntls_cert = "cert.pem"\ntls_key = "key.pem"\n{settings}\n{keys}')
        super().__init__(folder, ["--config", self.config])
        self.endpoint = self.endpoint.replace("http", "https")
        self.trust = ssl.create_default_context(cafile=self.certificate)

    def client(self, service, key="admin", secret=None, **config):
        return boto3.client(
            service,
            endpoint_url=self.endpoint,
            verify=self.certificate,
            region_name="us-east-1",
            aws_access_key_id=key,
            aws_secret_access_key=secret or secret_of(key),
            config=Config(retries={"total_max_attempts": 1}, **config),
        )

    def oci(self, config):
        user = OciUser(self.endpoint, config)
        for client in user.admin, user.client:
            client.base_client.session.trust_env = False
            client.base_client.session.verify = self.certificate
        return user

    def fetch(self, path, method="GET", key=None, secret=None, body=None, headers=()):
        """The status and text of one request, with Basic authentication if there is a key."""
        headers = {"Content-Type": "application/json", **dict(headers)}
        if key:
            pair = f"{key}:{secret or secret_of(key)}"
            headers["Authorization"] = "Basic " + base64.b64encode(pair.encode()).decode()
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.endpoint + path.removeprefix(self.endpoint), data, headers, method=method
        )
        try:
            with urllib.request.urlopen(request, timeout=30, context=self.trust) as response:
                return response.status, response.read().decode(errors="replace")
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
