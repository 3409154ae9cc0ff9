"""A GCP project on loopback: Compute Engine and Google's token endpoint, which can be made to misbehave.

    fake = FakeGcp()                      # one a module; `reset()` between tests, `close()` at the end
    home.env |= fake.environment()        # before the control plane starts
    fake.on_instance = boot               # sees each new `Machine`, and may set its addresses
    fake.refuse("Instances.bulk_insert", "ZONE_RESOURCE_POOL_EXHAUSTED", zone="us-central1-a")
    Project(fake, Network(path))          # boots each instance from its startup script, so that its agent reports

Every request is held to the library's schema (tests/providers/gcp_wire.py) and to the documented rules below. One that
breaks them fails the test at `reset` or `close`. Unless a test says otherwise, every address is on loopback.
"""

import base64
import itertools
import json
import re
import shutil
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from http.server import ThreadingHTTPServer
from pathlib import Path

from tests.machine_init import GUEST_AGENT
from tests.providers.gcp_wire import LOST, Call, Handler, Refusal, matches, require, routes

PROJECT, OTHER_PROJECT = "first-project", "other-project"
REFRESH_TOKEN, ROBOT = "marker-of-the-refresh-token", f"robot@{PROJECT}.iam.gserviceaccount.com"
ZONES = ("us-central1-a", "us-central1-b", "europe-west4-b")
LINK = "https://www.googleapis.com/compute/v1/projects"
NAME = r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
LABEL = r"[^\W\d_][-\w]{0,62}=[-\w]{0,63}"
PAGE = 2  # so small that every listing has pages

_BUILT_IN_GPUS, _LOCAL_SSDS = ("a2-", "a3-", "a4-", "g2-", "g4-"), ("a2-ultragpu", "a3-", "a4-")
_DISK_TYPES = {
    ("a3-ultragpu", "a4-", "g4-", "n4-"): {"hyperdisk-balanced"},
    ("a3-",): {"pd-balanced", "pd-ssd", "hyperdisk-balanced"},
    ("g2-",): {"pd-balanced", "pd-ssd"},
    ("n2-",): {"pd-standard", "pd-balanced", "pd-ssd", "pd-extreme"},
    ("",): {"pd-standard", "pd-balanced", "pd-ssd"},
}


def user_key(refresh_token=REFRESH_TOKEN):
    return {"type": "authorized_user", "client_id": "id", "client_secret": "secret", "refresh_token": refresh_token}


@dataclass
class Machine:
    """An instance. What a test sets here is what a listing reports."""

    id: str  # its name
    call: Call
    private_address: str | None
    public_address: str | None
    status: str = "RUNNING"
    hidden: bool = False
    attached: list = field(default_factory=list)  # the disks that it was given after it was made

    @property
    def index(self):
        return int(self.id.rpartition("-")[2])

    @property
    def properties(self):
        return self.call.body["instanceProperties"]

    @property
    def metadata(self):
        return {item["key"]: item["value"] for item in self.properties["metadata"]["items"]}

    @property
    def user_data(self):
        return self.metadata["startup-script"]

    @property
    def has_local_ssds(self):
        return self.properties["machineType"].startswith(_LOCAL_SSDS)

    def describe(self):
        (card,) = self.properties["networkInterfaces"]
        nat = {"natIP": self.public_address if self.status == "RUNNING" else None}
        access = [each | nat for each in card.get("accessConfigs", [])]
        return {
            "name": self.id,
            "zone": f"{LINK}/{self.call.project}/zones/{self.call.zone}",
            "status": self.status,
            "labels": self.properties["labels"],
            "disks": [{"type": "PERSISTENT"}, *[{"type": "SCRATCH"}] * self.has_local_ssds, *self.attached],
            "networkInterfaces": [card | {"networkIP": self.private_address, "accessConfigs": access}],
        }


@dataclass
class Fault:
    operation: str
    effect: str | Callable
    message: str
    times: float
    where: dict = field(default_factory=dict)


class FakeGcp:
    def __init__(self):
        routes()
        self._lock, self.malformed = threading.RLock(), []
        self.reset()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (Handler,), {"fake": self}))
        self._server.socket.listen(128)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self._folder = Path(tempfile.mkdtemp(prefix="fake-gcp-"))
        (self._folder / "key.json").write_text(json.dumps(user_key()))
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def reset(self):
        with self._lock:
            malformed, self.malformed = self.malformed, []
            self.accepted = {REFRESH_TOKEN, ROBOT}  # other credentials have been revoked
            self.projects = {PROJECT, OTHER_PROJECT}  # those that they open
            self.zones, self.unreachable = dict.fromkeys(ZONES, "UP"), set()
            self.calls, self.faults = [], []
            self.machines, self.firewalls, self.loose_disks = {}, {}, {}  # by name
            self.subnets, self.reservations, self.images = [], [], {}
            self.quotas = {}  # region -> how many instances may exist
            self.gpu_quota = 8
            self.hide_new = False  # new instances are not listed until `reveal`
            self.stalled = False  # operations do not finish
            self.on_instance = lambda machine: None
            self.on_change = lambda: None  # after an instance is stopped, started or deleted
            self._operations, self._unfinished, self._numbers = {}, {}, itertools.count(1)
            for project, region in itertools.product(self.projects, {zone[:-2] for zone in ZONES}):
                self.add_subnet("default", "default", region, project)
            self.add_image("ubuntu-os-cloud", "family/ubuntu-2204-lts")
            self.add_image("ubuntu-os-cloud", "family/ubuntu-2204-lts-arm64", architecture="ARM64")
            self.add_image("deeplearning-platform-release", "family/common-cu129-ubuntu-2204-nvidia-580", size=100)
        assert not malformed

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        shutil.rmtree(self._folder)
        assert not self.malformed

    def environment(self, signed_in=True):
        """When not `signed_in`, the credentials and the project are left to gcloud's files."""
        identity = {"GOOGLE_APPLICATION_CREDENTIALS": str(self._folder / "key.json"), "GOOGLE_CLOUD_PROJECT": PROJECT}
        return {
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": f"{self.url}/compute/v1/",
            "CLOUDSDK_AUTH_TOKEN_HOST": f"{self.url}/token",
            "no_proxy": "127.0.0.1",
            **(identity if signed_in else {}),
        }

    def refuse(self, operation, effect, message="as the test asked", times=float("inf"), **where):
        """`effect` is a reason such as `forbidden`, which refuses the call; a code such as `QUOTA_EXCEEDED`, which
        fails its operation; LOST; or a function to call once the call has been accepted.

        `operation` may be a pattern. `where` is a `project`, `region` or `zone`. Take it back with `faults.clear()`.
        """
        self.faults.append(Fault(operation, effect, message, times, where))

    def reveal(self):
        self.hide_new = False
        for machine in list(self.machines.values()):
            machine.hidden = False

    def add_subnet(self, name, vpc, region, project=PROJECT, purpose="PRIVATE"):
        place = f"{LINK}/{project}/regions/{region}"
        links = {"selfLink": f"{place}/subnetworks/{name}", "network": f"{LINK}/{project}/global/networks/{vpc}"}
        self.subnets.append({"name": name, "region": place, "purpose": purpose, **links})

    def add_image(self, project, name, size=10, architecture="X86_64"):
        link = f"{LINK}/{project}/global/images/{name.removeprefix('family/')}{'-v1' * ('/' in name)}"
        self.images[project, name] = {"selfLink": link, "diskSizeGb": size, "architecture": architecture}

    def add_reservation(self, name, zone, machine_type, count, specific=True, project=PROJECT):
        place = f"{LINK}/{project}/zones/{zone}"
        held = {"count": count, "inUseCount": 0, "instanceProperties": {"machineType": machine_type}}
        links = {"name": name, "zone": place, "selfLink": f"{place}/reservations/{name}", "status": "READY"}
        self.reservations.append(links | {"specificReservation": held, "specificReservationRequired": specific})

    def called(self, operation):
        return [call for call in self.calls if call.operation == operation]

    def instances(self):
        """Those that exist, listed or not, as (Machine, status)."""
        with self._lock:
            self._finish()
            return [(machine, machine.status) for machine in self.machines.values()]

    def resources(self):
        """The names of all that a launch could leave behind."""
        with self._lock:
            self._finish()
            return {*self.machines, *self.firewalls, *self.loose_disks}

    def grant(self, form):
        if "assertion" in form:
            holder = json.loads(base64.urlsafe_b64decode(form["assertion"].split(".")[1] + "==="))["iss"]
        else:
            holder = form["refresh_token"]
        if holder not in self.accepted:
            return 400, {"error": "invalid_grant", "error_description": "Token has been expired or revoked."}
        return 200, {"access_token": f"access-{holder}", "expires_in": 3600}

    def answer(self, call, token):
        with self._lock:
            self._finish()
            self.calls.append(call)
            if token.removeprefix("access-") not in self.accepted:
                raise Refusal("authError", "Invalid Credentials")
            if call.project not in self.projects and not call.operation.startswith("Images."):
                raise Refusal("forbidden", f"Required permission for 'projects/{call.project}'")
            fault = next((fault for fault in self.faults if _applies(fault, call)), None)
            effect = fault and fault.effect
            if fault:
                fault.times -= 1
            code = effect if isinstance(effect, str) and effect != LOST else None
            if code and not code.isupper():
                raise Refusal(code, fault.message)
            result = getattr(self, f"_{call.operation.replace('.', '_')}")(call)
            if callable(result):
                result = self._begin(call, (lambda: _fail(code, fault.message)) if code else result)
        if callable(effect):
            effect()
        return LOST if effect == LOST else result

    def _begin(self, call, work):
        """Nothing happens until the next call, and an error shows only in the operation."""
        request_id = call.parameters.get("requestId")
        if repeated := [each for each in self._operations.values() if request_id and request_id in each.values()]:
            return dict(repeated[0])
        name, kind = f"operation-{next(self._numbers)}", call.operation.partition(".")[2].replace("k_i", "kI")
        zone = {"zone": f"{LINK}/{call.project}/zones/{call.zone}"} if call.zone else {}
        operation = {"name": name, "status": "RUNNING", "operationType": kind, "clientOperationId": request_id, **zone}
        self._operations[name], self._unfinished[name] = operation, work
        return dict(operation)

    def _finish(self):
        for name in [] if self.stalled else list(self._unfinished):
            operation = self._operations[name]
            try:
                self._unfinished.pop(name)()
            except Refusal as failure:
                errors = [{"code": failure.reason, "message": failure.message}]
                if operation["operationType"] == "bulkInsert":
                    errors.insert(0, {"code": "VM_MIN_COUNT_NOT_REACHED", "message": "Could not be created"})
                operation |= {"error": {"errors": errors}, "httpErrorStatusCode": 503}
            operation["status"] = "DONE"

    def _page(self, call, resources, under=None):
        """With `under`, an aggregated list."""
        place = "/".join(filter(None, [call.project, call.zone and "zones", call.zone]))
        place += f"/regions/{call.region}" if call.region and not call.zone else ""
        found = [
            each
            for each in resources
            if f"{each.get('zone') or each.get('region') or each['selfLink']}/".startswith(f"{LINK}/{place}/")
            if matches(call.parameters.get("filter", ""), each)
        ]
        start = int(call.parameters.get("pageToken", 0))
        page = {"items": found[start : start + PAGE], "nextPageToken": str(start + PAGE) * (len(found) > start + PAGE)}
        if call.zone in self.unreachable:
            return {"warning": {"code": "UNREACHABLE", "message": "the zone is unreachable"}}
        if not under:
            return page
        scopes = {}
        for each in page["items"]:
            scope = (each.get("zone") or each["region"]).removeprefix(f"{LINK}/{place}/")
            scopes.setdefault(scope, {under: []})[under].append(each)
        silent = {f"zones/{zone}": {"warning": {"code": "UNREACHABLE"}} for zone in self.unreachable}
        return page | {"items": scopes | silent}

    def _Projects_get(self, call):
        return {"name": call.project, "quotas": [{"metric": "GPUS_ALL_REGIONS", "limit": self.gpu_quota}]}

    def _Zones_list(self, call):
        link = f"{LINK}/{call.project}/zones"
        return self._page(call, [{"name": z, "status": s, "selfLink": f"{link}/{z}"} for z, s in self.zones.items()])

    def _Subnetworks_list(self, call):
        return self._page(call, self.subnets)

    def _Subnetworks_aggregated_list(self, call):
        return self._page(call, self.subnets, "subnetworks")

    def _Reservations_aggregated_list(self, call):
        return self._page(call, self.reservations, "reservations")

    def _Images_get(self, call):
        return _need(self.images, (call.project, call.parameters["image"]))

    def _Images_get_from_family(self, call):
        return _need(self.images, (call.project, f"family/{call.parameters['family']}"))

    def _ZoneOperations_get(self, call):
        operation = _need(self._operations, call.parameters["operation"])
        require(operation.get("zone", "").rpartition("/")[2] == (call.zone or ""), "the operation is in another scope")
        return dict(operation)

    _GlobalOperations_get = _ZoneOperations_get

    def _ZoneOperations_list(self, call):
        return self._page(call, [dict(each) for each in self._operations.values() if "zone" in each])

    def _Instances_list(self, call, under=None):
        return self._page(call, [each.describe() for each in self.machines.values() if not each.hidden], under)

    def _Instances_aggregated_list(self, call):
        return self._Instances_list(call, "instances")

    def _Instances_bulk_insert(self, call):
        self._check_instances(call)
        names = sorted(call.body["perInstanceProperties"])

        def create():
            used = sum(machine.call.region == call.region for machine in self.machines.values())
            if used + len(names) > self.quotas.get(call.region, float("inf")):
                _fail("QUOTA_EXCEEDED", f"Quota 'CPUS' exceeded. Limit: 8.0 in region {call.region}.")
            if self.machines.keys() & set(names):
                _fail("RESOURCE_ALREADY_EXISTS", "The resource already exists")
            for name in names:
                host = "{}.{}".format(*divmod(next(self._numbers), 256))
                machine = Machine(name, call, f"127.30.{host}", f"127.40.{host}", hidden=self.hide_new)
                self.machines[name] = machine
                self.on_instance(machine)

        return create

    def _check_instances(self, call):
        asked, names = call.body["instanceProperties"], call.body["perInstanceProperties"]
        kind, scheduling, (disk, *others) = asked["machineType"], asked.get("scheduling", {}), asked["disks"]
        (card,), source, gpus = asked["networkInterfaces"], disk["initializeParams"], asked.get("guestAccelerators", [])
        spot = scheduling.get("provisioningModel") == "SPOT"
        image = next((each for each in self.images.values() if each["selfLink"] == source["sourceImage"]), None)
        subnet = next((each for each in self.subnets if each["selfLink"] == card["subnetwork"]), {})
        labels = map("=".join, [*asked["labels"].items(), *source["labels"].items()])
        disk_types = next(types for prefixes, types in _DISK_TYPES.items() if kind.startswith(prefixes))
        for rule, holds in {
            "the zone exists": call.zone in self.zones,
            "count is the number of names": int(call.body["count"]) == len(names),
            "names and tags are RFC 1035's": all(re.fullmatch(NAME, n) for n in [*names, *asked["tags"]["items"]]),
            "labels are lower case": all(re.fullmatch(LABEL, each) and each == each.lower() for each in labels),
            "types are bare names": "/" not in kind + source["diskType"] + str(gpus),
            "the machine takes the disk type": source["diskType"] in disk_types,
            "and its other disks' types": all(each["initializeParams"]["diskType"] in disk_types for each in others),
            "the image exists, and fits the disk": image and image["diskSizeGb"] <= int(source["diskSizeGb"]),
            "the subnet is in the region": subnet.get("region", "").endswith(f"/{call.region}"),
            "the subnet is in the network": subnet.get("network") == card["network"],
            "GPUs attach only to N1": not gpus or kind.startswith("n1-"),
            "GPUs and spot machines cannot migrate": scheduling.get("onHostMaintenance") == "TERMINATE"
            or not (gpus or spot or kind.startswith(_BUILT_IN_GPUS)),
            "E2 must migrate": spot or not kind.startswith("e2-") or "onHostMaintenance" not in scheduling,
            "spot machines do not restart": not spot or scheduling.get("automaticRestart") is False,
        }.items():
            require(holds, rule)

    def _switch(self, call, status):
        machine = _need(self.machines, call.parameters["instance"])
        require((machine.call.project, machine.call.zone) == (call.project, call.zone), "the instance is elsewhere")

        def switch():
            _need(self.machines, machine.id, "RESOURCE_NOT_FOUND").status = status
            if status is None:
                del self.machines[machine.id]
                require(all(disk["autoDelete"] for disk in machine.properties["disks"]), "a disk would be left behind")
                for disk in machine.attached:
                    require(not disk.get("autoDelete"), "a volume would go with its instance")
                    self.loose_disks[disk["source"].rpartition("/")[2]]["users"] = []
            self.on_change()

        return switch

    def _Instances_delete(self, call):
        return self._switch(call, None)

    def _Instances_stop(self, call):
        machine = _need(self.machines, call.parameters["instance"])
        require("discardLocalSsd" in call.parameters or not machine.has_local_ssds, "discardLocalSsd is required")
        return self._switch(call, "TERMINATED")

    def _Instances_start(self, call):
        suspended = _need(self.machines, call.parameters["instance"]).status == "SUSPENDED"
        require(suspended == (call.operation == "Instances.resume"), "only a suspended instance is resumed")
        return self._switch(call, "RUNNING")

    _Instances_resume = _Instances_start

    def _Disks_list(self, call, under=None):
        shown = [machine.describe() for machine in self.machines.values() if not machine.hidden]
        attached = [{key: each[key] for key in ("name", "zone", "labels")} | {"users": ["it"]} for each in shown]
        return self._page(call, [*attached, *self.loose_disks.values()], under)

    def _Disks_aggregated_list(self, call):
        return self._Disks_list(call, "disks")

    def _Disks_get(self, call):
        here = {name: disk for name, disk in self.loose_disks.items() if disk["zone"].endswith(f"/{call.zone}")}
        return dict(_need(here, call.parameters["disk"]))

    def _Disks_insert(self, call):
        disk, name, zone = call.body, call.body["name"], f"{LINK}/{call.project}/zones/{call.zone}"
        require(re.fullmatch(NAME, name), "a name is RFC 1035's")
        require(all(re.fullmatch(LABEL, "=".join(each)) for each in disk["labels"].items()), "labels are lower case")
        require(f"/zones/{call.zone}/diskTypes/" in disk["type"], "a disk's type is a URL in its zone")
        if name in self.loose_disks:
            raise Refusal("alreadyExists", f"The resource '{name}' already exists")
        made = disk | {"zone": zone, "selfLink": f"{zone}/disks/{name}", "status": "READY"}
        return lambda: self.loose_disks.setdefault(name, made)

    def _Instances_attach_disk(self, call):
        machine = _need(self.machines, call.parameters["instance"])
        disk = _need({each.get("selfLink"): each for each in self.loose_disks.values()}, call.body["source"])
        require(disk["zone"] == machine.describe()["zone"], "a disk is attached in its own zone")
        require(re.fullmatch(NAME, call.body["deviceName"]), "a device's name is RFC 1035's")
        if disk.get("users"):
            raise Refusal("resourceInUseByAnotherResource", "The disk resource is already being used")

        def attach():
            disk["users"] = [f"{disk['zone']}/instances/{machine.id}"]
            machine.attached.append(call.body)

        return attach

    def _Disks_delete(self, call):
        if self.loose_disks.get(call.parameters["disk"], {}).get("users"):
            raise Refusal("resourceInUseByAnotherResource", "The disk resource is already being used")
        return lambda: self.loose_disks.pop(_need(self.loose_disks, call.parameters["disk"])["name"])

    def _Firewalls_list(self, call):
        return self._page(call, list(self.firewalls.values()))

    def _Firewalls_insert(self, call):
        rule, name = call.body, call.body["name"]
        require(re.fullmatch(NAME, name), "a name is RFC 1035's")
        require(rule["network"] in {each["network"] for each in self.subnets}, "the network exists")
        require(rule["network"].startswith(f"{LINK}/{call.project}/"), "a rule is in its network's project")
        require(rule.get("targetTags"), "the rule would apply to every machine in the network")
        require(rule.get("sourceRanges") or rule.get("sourceTags"), "the rule would admit the world")
        if name in self.firewalls:
            raise Refusal("alreadyExists", f"The resource '{name}' already exists")
        return lambda: self.firewalls.setdefault(name, rule | {"selfLink": f"{LINK}/{call.project}/global/{name}"})

    def _Firewalls_patch(self, call):
        rule = _need(self.firewalls, call.parameters["firewall"])
        return lambda: rule.update(call.body)

    def _Firewalls_delete(self, call):
        name = _need(self.firewalls, call.parameters["firewall"])["name"]
        return lambda: self.firewalls.pop(_need(self.firewalls, name, "RESOURCE_NOT_FOUND")["name"])


class Project:
    """Keeps a machine of tests/machines.py for each instance, in the state that Compute Engine reports."""

    def __init__(self, fake, network):
        self.fake, self._network, self.machines = fake, network, {}
        fake.on_instance, fake.on_change = self._boot, self._follow

    def node(self, index):
        """That of the latest launch."""
        return next(machine for name, machine in reversed(self.machines.items()) if name.endswith(f"-{index}"))

    def _boot(self, instance):
        spot = instance.properties.get("scheduling", {}).get("provisioningModel") == "SPOT"
        metadata = json.dumps({"name": instance.id, "scheduling/preemptible": str(spot).upper()})
        machine = self.machines[instance.id] = self._network.boot(instance.user_data, files={GUEST_AGENT: metadata})
        instance.public_address, instance.private_address = machine.address, machine.private_address

    def _follow(self):
        for name, machine in self.machines.items():
            instance = self.fake.machines.get(name)
            if instance is None or instance.status != "RUNNING":
                machine.stop()
            elif not machine.running:
                machine.start()
                instance.public_address = machine.address


def _need(resources, key, reason="notFound"):
    if key not in resources:
        raise Refusal(reason, f"The resource '{key}' was not found")
    return resources[key]


def _fail(code, message):
    raise Refusal(code, message)


def _applies(fault, call):
    here = all(getattr(call, name) == value for name, value in fault.where.items())
    return fault.times > 0 and here and fnmatchcase(call.operation, fault.operation)
