"""Compute Engine's REST wire format, held to the routes, messages and enums in Google's own library."""

import json
import re
import uuid
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler
from importlib import import_module
from urllib.parse import parse_qsl, unquote, urlsplit

LOST = "lost"  # the call takes effect, and its reply never comes
# The methods that the fake has, each with its request's and its reply's message.
METHODS = {
    "Disks.aggregated_list": ("AggregatedListDisksRequest", "DiskAggregatedList"),
    "Disks.delete": ("DeleteDiskRequest", "Operation"),
    "Disks.get": ("GetDiskRequest", "Disk"),
    "Disks.insert": ("InsertDiskRequest", "Operation"),
    "Disks.list": ("ListDisksRequest", "DiskList"),
    "Firewalls.list": ("ListFirewallsRequest", "FirewallList"),
    **{f"Firewalls.{verb}": (f"{verb.title()}FirewallRequest", "Operation") for verb in ("insert", "patch", "delete")},
    "GlobalOperations.get": ("GetGlobalOperationRequest", "Operation"),
    "Images.get": ("GetImageRequest", "Image"),
    "Images.get_from_family": ("GetFromFamilyImageRequest", "Image"),
    "Instances.aggregated_list": ("AggregatedListInstancesRequest", "InstanceAggregatedList"),
    "Instances.attach_disk": ("AttachDiskInstanceRequest", "Operation"),
    "Instances.bulk_insert": ("BulkInsertInstanceRequest", "Operation"),
    "Instances.list": ("ListInstancesRequest", "InstanceList"),
    **{f"Instances.{v}": (f"{v.title()}InstanceRequest", "Operation") for v in ("delete", "resume", "start", "stop")},
    "Projects.get": ("GetProjectRequest", "Project"),
    "Reservations.aggregated_list": ("AggregatedListReservationsRequest", "ReservationAggregatedList"),
    "Subnetworks.aggregated_list": ("AggregatedListSubnetworksRequest", "SubnetworkAggregatedList"),
    "Subnetworks.list": ("ListSubnetworksRequest", "SubnetworkList"),
    "ZoneOperations.get": ("GetZoneOperationRequest", "Operation"),
    "ZoneOperations.list": ("ListZoneOperationsRequest", "OperationList"),
    "Zones.list": ("ListZonesRequest", "ZoneList"),
}
STATUSES = {
    "authError": 401,
    "notFound": 404,
    "alreadyExists": 409,
    "conditionNotMet": 412,
    "backendError": 503,
    **dict.fromkeys(["forbidden", "accessNotConfigured", "rateLimitExceeded", "quotaExceeded"], 403),
}


class Refusal(Exception):
    def __init__(self, reason, message="as the test asked"):
        self.reason, self.message = reason, message


class Malformed(Refusal):
    """The request breaks the schema or a documented rule: a fault of the caller's, which fails the test."""

    def __init__(self, message):
        super().__init__("invalid", message)


def require(condition, rule):
    if not condition:
        raise Malformed(rule)


@dataclass
class Call:
    operation: str
    parameters: dict  # from the path and the query
    body: dict = field(default_factory=dict)

    @property
    def project(self):
        return self.parameters["project"]

    @property
    def zone(self):
        return self.parameters.get("zone")

    @property
    def region(self):
        return self.zone[:-2] if self.zone else self.parameters.get("region")


def library():
    return import_module("google.cloud.compute_v1")


@cache
def routes():
    found = []
    for operation in METHODS:
        service, method = operation.split(".")
        transport = getattr(library(), f"{service}Client").get_transport_class("rest")
        stub = getattr(transport, f"_Base{method.title().replace('_', '')}")
        (rule,) = stub._get_http_options()
        (required,) = (value for name, value in vars(stub).items() if name.endswith("REQUIRED_FIELDS_DEFAULT_VALUES"))
        path = re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", rule["uri"]))
        found.append((operation, rule["method"].upper(), path, rule.get("body"), required))
    return found


def parse(verb, url, raw):
    parts = urlsplit(url)
    for operation, method, path, body_field, required in routes():
        if method == verb and (match := path.fullmatch(unquote(parts.path))):
            query, body = dict(parse_qsl(parts.query)), json.loads(raw or "{}")
            parameters = {name: {"true": True, "false": False}.get(value, value) for name, value in query.items()}
            parameters |= match.groupdict()
            require(set(required) <= set(parameters), f"{operation} needs {required}")
            require(bool(body) == bool(body_field), f"{operation} has the wrong body")
            conform(METHODS[operation][0], parameters | ({body_field: body} if body else {}))
            require("requestId" not in query or uuid.UUID(query["requestId"]).int, "requestId is a UUID, and not zero")
            return Call(operation, parameters, body)
    raise Malformed(f"there is no method at {verb} {parts.path}")


def conform(name, data):
    """No unknown field, wrong type or unknown value of an enum, which these messages carry as strings."""
    from google.protobuf import json_format

    try:
        _check_enums(json_format.ParseDict(data, getattr(library(), name).pb()()))
    except json_format.ParseError as error:
        raise Malformed(str(error)) from None


def _check_enums(message):
    kind = getattr(library(), message.DESCRIPTOR.name, None)
    for described, value in message.ListFields():
        if described.message_type is None:
            enum = getattr(kind, described.name.title().replace("_", ""), None)
            if isinstance(value, str) and hasattr(enum, "__members__"):
                require(value in enum.__members__, f"{described.full_name} cannot be {value}")
        elif hasattr(value, "ListFields"):
            _check_enums(value)
        else:
            for each in value.values() if described.message_type.GetOptions().map_entry else value:
                if hasattr(each, "ListFields"):
                    _check_enums(each)


def matches(expression, resource):
    """Either of the two syntaxes of `filter`, which cannot be mixed."""
    if regular := re.fullmatch(r'(\w+) eq "(.*)"', expression):
        return bool(re.fullmatch(regular[2], resource.get(regular[1], "")))
    term = r'([\w.-]+) = "([^"]*)"'
    require(re.fullmatch(rf"|{term}|\({term}\)( \({term}\))*", expression), f"invalid filter: {expression}")
    flat = resource | {f"labels.{key}": value for key, value in resource.get("labels", {}).items()}
    return all(flat.get(name) == value for name, value in re.findall(term, expression))


class Handler(BaseHTTPRequestHandler):
    fake = None

    def serve(self):
        raw = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        if self.path == "/token":
            return self.send(*self.fake.grant(dict(parse_qsl(raw))))
        try:
            call = parse(self.command, self.path, raw)
            reply = self.fake.answer(call, (self.headers["Authorization"] or "").removeprefix("Bearer "))
            if reply != LOST:
                conform(METHODS[call.operation][1], reply)
                self.send(200, reply)
        except Refusal as refusal:
            if isinstance(refusal, Malformed):
                self.fake.malformed.append(refusal.message)
            status = STATUSES.get(refusal.reason, 400)
            errors = [{"domain": "global", "reason": refusal.reason, "message": refusal.message}]
            self.send(status, {"error": {"code": status, "message": refusal.message, "errors": errors}})

    do_GET = do_POST = do_PATCH = do_DELETE = serve

    def send(self, status, data):
        body = json.dumps(data).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
