"""Every operation that the SDKs know, over TLS, with each kind of wrong credentials and the right ones."""

import base64
import json
import re

import botocore
import botocore.session
import oci
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from keyed import ACCOUNT, KeyedServer, code_of, key_entry, oci_identity, secret_of
from oci.queue import models
from oci_user import COMPARTMENT, message

QUEUE = f"arn:aws:sqs:us-east-1:{ACCOUNT}:orders"
TOPIC = f"arn:aws:sns:us-east-1:{ACCOUNT}:orders"
NOT_SERVED = re.compile("SMS|Phone|Origination|Platform|Endpoint|DataProtection")
DENIED = {"sqs": "AccessDenied", "sns": "AuthorizationError"}
MODELS = {name: botocore.session.get_session().get_service_model(name) for name in DENIED}
OPERATIONS = [
    (service, operation)
    for service, model in MODELS.items()
    for operation in model.operation_names
    if not NOT_SERVED.search(operation)
]
VALUES = {
    "QueueUrl": f"/{ACCOUNT}/orders",
    "QueueName": "orders",
    "QueueNamePrefix": "orders",
    "Name": "orders",
    "Attributes": {},
    "SourceArn": QUEUE,
    "TaskHandle": base64.b64encode(json.dumps({"taskId": "1", "sourceArn": QUEUE}).encode()).decode(),
    "TopicArn": TOPIC,
    "ResourceArn": TOPIC,
    "SubscriptionArn": f"{TOPIC}:1",
}


def action_of(service, operation):
    return f"{service}:{operation.removesuffix('Batch')}"


def keys_around(action, resource="orders*"):
    """One key with that permission alone, one with it on something else, and one with all but it."""
    name = action.replace(":", "-")
    deny = f'deny = [{{ actions = ["{action}"], resources = ["*"] }}]'
    return (
        key_entry(f"only-{name}", [action], [resource])
        + key_entry(f"elsewhere-{name}", [action], ["other"])
        + key_entry(f"all-but-{name}", more=deny)
    )


ADMIN_ROUTES = [
    ("GET", "/metrics", "GetMetrics"),
    ("GET", "/admin/backup", "Backup"),
    ("GET", "/admin/status", "Describe"),
    ("POST", "/admin/reload", "Reload"),
    ("POST", "/admin/config/check", "Reload"),
    ("GET", "/admin/encryption", "Describe"),
    ("GET", "/admin/overview", "Describe"),
    ("POST", "/admin/list", "Describe"),
    ("GET", "/admin/topics/orders", "Describe"),
    ("POST", "/admin/topics/orders/match", "Describe"),
    ("GET", "/admin/topics/orders/tail", "ReadMessages"),
    ("POST", "/admin/topics/orders/messages", "Publish"),
    ("GET", "/admin/queues/orders", "Describe"),
    ("GET", "/admin/queues/orders/messages", "ReadMessages"),
    ("GET", "/admin/queues/orders/tail", "ReadMessages"),
    ("GET", "/admin/queues/orders/why", "ReadMessages"),
    ("POST", "/admin/queues/orders/messages", "Publish"),
    ("POST", "/admin/queues/orders/purge", "Purge"),
    ("POST", "/admin/queues/orders/redrive", "Redrive"),
    ("DELETE", "/admin/queues/orders/redrive", "Redrive"),
    ("GET", "/admin/topics/orders/export", "ReadMessages"),
    ("POST", "/admin/topics/orders/import", "Publish"),
    ("GET", "/admin/queues/orders/export", "ReadMessages"),
    ("POST", "/admin/queues/orders/import", "Publish"),
    ("POST", "/admin/topics", "CreateResource"),
    ("GET", "/admin/topics/orders/settings", "Describe"),
    ("PATCH", "/admin/topics/orders", "UpdateResource"),
    ("DELETE", "/admin/topics/gone", "DeleteResource"),
    ("GET", "/admin/topics/orders/history", "Describe"),
    ("GET", "/admin/subscriptions/gone/settings", "Subscribe"),
    ("DELETE", "/admin/subscriptions/gone", "Subscribe"),
    ("POST", "/admin/queues", "CreateResource"),
    ("GET", "/admin/queues/orders/settings", "Describe"),
    ("PATCH", "/admin/queues/orders", "UpdateResource"),
    ("DELETE", "/admin/queues/gone", "DeleteResource"),
    ("GET", "/admin/queues/orders/history", "Describe"),
    ("POST", "/admin/queues/orders/messages/delete", "DeleteMessages"),
    ("POST", "/admin/queues/orders/messages/release", "ReleaseMessages"),
    ("POST", "/admin/queues/orders/messages/dead-letter", "Redrive"),
    ("POST", "/admin/queues/orders/messages/redrive", "Redrive"),
    ("POST", "/admin/jobs/draft", "ApplyJob"),
    ("GET", "/admin/jobs/stats/history", "Describe"),
    ("GET", "/admin/jobs/stats/export", "ApplyJob"),
    ("POST", "/admin/reset", "Reset"),
    ("POST", "/admin/sql", "ReadMessages"),
    ("GET", "/admin/jobs", "Describe"),
    ("POST", "/admin/jobs", "ApplyJob"),
    ("POST", "/admin/jobs/check", "ApplyJob"),
    ("GET", "/admin/jobs/stats", "Describe"),
    ("GET", "/admin/jobs/stats/query", "Describe"),
    ("GET", "/admin/jobs/stats/source", "ApplyJob"),
    ("POST", "/admin/jobs/stats/files", "ApplyJob"),
    ("POST", "/admin/jobs/stats/start", "RunJob"),
    ("POST", "/admin/jobs/stats/stop", "RunJob"),
    ("POST", "/admin/jobs/orders/skip", "RunJob"),
    ("DELETE", "/admin/jobs/stats", "DeleteJob"),
]


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    of_all = {"sns:ListTopics", "sns:ListSubscriptions"}
    actions = {action_of(*each): "*" if action_of(*each) in of_all else "orders*" for each in OPERATIONS}
    actions |= {f"fanwise:{action}": "*" for *_, action in ADMIN_ROUTES}
    keys = "".join(keys_around(*each) for each in actions.items())
    keys += key_entry("admin") + key_entry("guest", more='account = "222222222222"')
    with KeyedServer(tmp_path_factory.mktemp("keyed"), keys) as server:
        yield server


@pytest.fixture(scope="module")
def call_aws(keyed):
    """Making a client takes far longer than a call, so one is given each key in turn."""
    signed = {name: keyed.client(name, parameter_validation=False) for name in DENIED}
    unsigned = {
        name: keyed.client(name, parameter_validation=False, signature_version=botocore.UNSIGNED)
        for name in DENIED
    }

    def call(service, operation, key, secret=None):
        client = (signed if key else unsigned)[service]
        if key:
            credentials = client._get_credentials()
            credentials.access_key, credentials.secret_key = key, secret or secret_of(key)
        shape = MODELS[service].operation_model(operation).input_shape
        parameters = {name: VALUES[name] for name in shape.members if name in VALUES}
        return code_of(getattr(client, botocore.xform_name(operation)), **parameters)

    return call


def test_the_table_has_every_operation():
    assert len(OPERATIONS) == 23 + 19


@pytest.mark.parametrize(("service", "operation"), OPERATIONS)
def test_sns_and_sqs(call_aws, service, operation):
    def call(*credentials):
        return call_aws(service, operation, *credentials)

    name = action_of(service, operation).replace(":", "-")
    # An endpoint confirms without a key, and is refused here for its token.
    without_key = "InvalidParameter" if operation == "ConfirmSubscription" else "MissingAuthenticationToken"
    assert call(None) == without_key
    assert call("stranger") == "InvalidClientTokenId"
    assert call("admin", secret_of("other")) == "SignatureDoesNotMatch"
    assert call(f"all-but-{name}") == DENIED[service]
    assert call(f"elsewhere-{name}") == DENIED[service]
    if not re.fullmatch("Create.*|Confirm.*|GetQueueUrl|List(Queues|Topics|Subscriptions)", operation):
        assert call("guest") == DENIED[service]
    assert call(f"only-{name}") not in {DENIED[service], "InvalidClientTokenId", "SignatureDoesNotMatch"}


def test_sts_names_any_valid_key(keyed):
    identity = keyed.client("sts", "guest").get_caller_identity()
    assert (identity["Account"], identity["Arn"]) == ("222222222222", "arn:aws:iam::222222222222:user/guest")
    assert code_of(keyed.client("sts", "stranger").get_caller_identity) == "InvalidClientTokenId"
    assert keyed.fetch("/?Action=GetCallerIdentity")[0] == 403


@pytest.mark.parametrize(("method", "path", "action"), ADMIN_ROUTES)
def test_admin_api(keyed, method, path, action):
    def status(*credentials):
        return keyed.fetch(path, method, *credentials, body={} if method == "POST" else None)[0]

    name = f"fanwise-{action}"
    assert [status(), status("stranger"), status("admin", secret_of("other"))] == [401] * 3
    assert [status(f"all-but-{name}"), status("guest")] == [403] * 2
    is_listing = path in {"/admin/overview", "/admin/list"} or (method, path) == ("GET", "/admin/jobs")
    assert status(f"elsewhere-{name}") == (200 if is_listing else 403)
    assert status(f"only-{name}") not in {401, 403}


@pytest.mark.parametrize("path", ["/admin", "/admin/future", "/admin//jobs", "/admin/jobs/a/future"])
def test_an_admin_route_without_a_rule_is_refused_to_every_key(keyed, path):
    for method in "GET", "POST":
        assert keyed.fetch(path, method)[0] == 401
        assert keyed.fetch(path, method, "admin")[0] == 403


def test_basic_authentication_opens_no_other_api(keyed):
    assert keyed.fetch("/?Action=ListQueues", key="admin")[0] == 400
    assert keyed.fetch("/20210201/queues", key="admin")[0] == 401


def oci_calls(queue, group, work):
    """Each SDK method with its action and arguments. Those that delete come last."""
    receipts = [models.DeleteMessagesDetailsEntry(receipt="r")]
    updates = [models.UpdateMessagesDetailsEntry(receipt="r", visibility_in_seconds=1)]
    new_queue = models.CreateQueueDetails(display_name="orders2", compartment_id=COMPARTMENT)
    return {
        "create_queue": ("CreateQueue", new_queue),
        "list_queues": ("ListQueues",),
        "get_queue": ("GetQueue", queue),
        "update_queue": ("UpdateQueue", queue, models.UpdateQueueDetails(timeout_in_seconds=0)),
        "change_queue_compartment": (
            "ChangeQueueCompartment",
            queue,
            models.ChangeQueueCompartmentDetails(compartment_id=COMPARTMENT),
        ),
        "purge_queue": ("PurgeQueue", queue, models.PurgeQueueDetails(purge_type="NORMAL")),
        "create_consumer_group": (
            "CreateConsumerGroup",
            models.CreateConsumerGroupDetails(queue_id=queue, display_name="new"),
        ),
        "list_consumer_groups": ("ListConsumerGroups",),
        "get_consumer_group": ("GetConsumerGroup", group),
        "update_consumer_group": ("UpdateConsumerGroup", group, models.UpdateConsumerGroupDetails(filter="")),
        "list_work_requests": ("ListWorkRequests",),
        "get_work_request": ("GetWorkRequest", work),
        "list_work_request_errors": ("GetWorkRequest", work),
        "list_work_request_logs": ("GetWorkRequest", work),
        "put_messages": ("PutMessages", queue, models.PutMessagesDetails(messages=[message("é")])),
        "get_messages": ("GetMessages", queue),
        "delete_message": ("DeleteMessage", queue, "r"),
        "delete_messages": ("DeleteMessage", queue, models.DeleteMessagesDetails(entries=receipts)),
        "update_message": ("UpdateMessage", queue, "r", models.UpdateMessageDetails(visibility_in_seconds=1)),
        "update_messages": ("UpdateMessage", queue, models.UpdateMessagesDetails(entries=updates)),
        "get_stats": ("GetStats", queue),
        "list_channels": ("ListChannels", queue),
        "delete_consumer_group": ("DeleteConsumerGroup", group),
        "delete_queue": ("DeleteQueue", queue),
    }


def test_oci_queue(tmp_path):
    """RSA keys are slow to make, so a few of them take each action in turn across restarts."""
    names = ["admin", "only", "all-but", "elsewhere", "stranger"]
    configs = {name: oci_identity(tmp_path, name, rsa.generate_private_key(65537, 2048)) for name in names}
    configs["forger"] = configs["stranger"] | {"fingerprint": configs["admin"]["fingerprint"]}

    def entry(name, actions=("*",), resources=("*",), more=""):
        return key_entry(name, actions, resources, f'oci_public_key_file = "{name}.pem"\n{more}')

    with KeyedServer(tmp_path, entry("admin")) as server:
        base = server.config.read_text()
        users = {name: server.oci(config) for name, config in configs.items()}
        users["nobody"] = server.oci(configs["admin"])
        for client in users["nobody"].admin, users["nobody"].client:
            client.base_client.signer = Unsigned()
        queue = users["admin"].create_queue("orders")
        group = users["admin"].create_group(queue, "audit")
        calls = oci_calls(queue, group, users["admin"].admin.list_work_requests().data.items[0].id)
        clients = oci.queue.QueueAdminClient, oci.queue.QueueClient
        assert set(calls) == {name for each in clients for name in vars(each) if name[0] != "_"}

        for method, (action, *arguments) in calls.items():
            actions = [f"oci:{action}"]
            deny = f'deny = [{{ actions = {json.dumps(actions)}, resources = ["*"] }}]'
            resource = "*" if action.startswith("List") and not arguments else "orders*"
            keys = (
                entry("only", actions, [resource])
                + entry("elsewhere", actions, ["other"])
                + entry("all-but", more=deny)
            )
            server.config.write_text(base + keys)
            server.crash_and_restart()
            refusals = {
                name: oci_refusal(user, method, arguments)
                for name, user in users.items()
                if name not in {"admin", "only"}
            }
            assert refusals == {
                "nobody": 401,
                "stranger": 401,
                "forger": 401,
                "all-but": 404,
                "elsewhere": None if action == "GetWorkRequest" else 404,
            }, method
            assert oci_refusal(users["only"], method, arguments) is None, method


class Unsigned:
    without_content_headers = property(lambda self: self)

    def __call__(self, request):
        return request


def oci_refusal(user, method, arguments):
    client = user.admin if hasattr(user.admin, method) else user.client
    client.base_client.session.close()
    try:
        getattr(client, method)(*arguments)
    except oci.exceptions.ServiceError as error:
        if error.code == "NotAuthenticated" or "not authorized" in error.message:
            return error.status
    return None
