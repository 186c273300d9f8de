import json

import pytest

from harness.machine import C_BUILD, COMMAND
from harness.waiting import eventually

TENANT = C_BUILD / "bin/eviction/tenant"


class Tenant:
    """A running tests/c/eviction/tenant.c. Its `work` ends the process if a checksum is wrong."""

    def __init__(self, process):
        self.process = process
        self.pid = int(self.hear())

    def tell(self, order):
        self.process.stdin.write(f"{order}\n")
        self.process.stdin.flush()

    def hear(self):
        line = self.process.stdout.readline().strip()
        assert line, self.process.stderr.read()
        return line

    def ask(self, order):
        self.tell(order)
        return self.hear()

    def do(self, *orders):
        for order in orders:
            self.tell(order)
            self.succeeds()
        return self

    def succeeds(self):
        if (answer := self.hear()) != "CUDA_SUCCESS":
            self.process.stdin.close()
            pytest.fail(f"{answer}\n{self.process.stderr.read()}")

    def take_back(self, mib):
        """Holds memory that a neighbour must first give up."""
        return self.do(f"hold {mib}")

    def is_refused(self, order):
        return self.ask(order) == "CUDA_ERROR_OUT_OF_MEMORY"

    def __getitem__(self, figure):
        return json.loads(self.ask("show"))[figure]

    def told(self):
        """Free and total memory in MiB, as CUDA gives them."""
        return tuple(map(int, self.ask("told").split()))

    def stop_working(self):
        """Ends the order `busy`, and checks that all its work succeeded."""
        self.tell("work")
        self.succeeds()
        self.succeeds()

    def finish(self):
        self.do("work")
        self.process.stdin.close()
        assert self.process.wait() == 0

    def kill(self):
        self.process.kill()
        self.process.wait()


class Site:
    """One simulated GPU of 128 MiB, whose contexts are free, with the movable pool."""

    def __init__(self, machine):
        self.machine = machine
        self.env = machine.env
        self.env.update(
            CUOTA_POOL="movable", CUSIM_DEVICES="128MiB", CUSIM_CONTEXT_COST=0, CUOTA_CONTEXT_SIZE=0
        )

    def tenant(self, *launcher, **variables):
        return Tenant(self.machine.spawn([*launcher, TENANT], not launcher, **variables))

    def job(self, *options, **variables):
        return self.tenant(COMMAND, "run", *options, "--", **variables)

    def cuota(self, *words):
        return self.machine.run([COMMAND, *words], False)

    def group(self, path, *limits):
        self.cuota("group", "set", path, *limits).ok()

    def processes(self):
        return json.loads(self.cuota("status", "--json").ok().stdout)["processes"]

    def status_of(self, tenant):
        return next(process for process in self.processes() if process["pid"] == tenant.pid)

    def await_figures(self, *tenants):
        """Those who evict go by what each process last published."""
        for tenant in tenants:
            eventually(lambda t=tenant: self.status_of(t)["evictable_bytes"] == t["on_device"])


@pytest.fixture
def site(machine):
    return Site(machine)


@pytest.fixture(params=["host pages", "old driver"])
def driver(request, site):
    """Repeats a test on a driver that cannot map host memory at a block's address."""
    if request.param == "old driver":
        site.env["CUSIM_DRIVER_VERSION"] = 11080
    return request.param
