"""What a cloud machine does to get Docker and a registry's login. Its apt-get, docker and aws are stand-ins."""

import pytest

from skyless.spec.wire.containers import Container

ECR = "123456789012.dkr.ecr.eu-west-1.amazonaws.com"
DOCKER = """#!/bin/sh
echo "$*" >>/tmp/docker-calls
case $* in
    context*) echo unix:///run/stand-in.sock ;;
    *" image inspect "*) echo "No such image" >&2; exit 1 ;;
    *" login "*) cat >/tmp/password ;;
    *" pull "*) echo "denied: not this one" >&2; exit 1 ;;
esac
"""
APT = '#!/bin/sh\ncase $* in *"install "*docker.io) install /srv/docker /usr/bin/docker ;; *) exit 100 ;; esac\n'
AWS = '#!/bin/sh\n[ "$*" = "ecr get-login-password --region eu-west-1" ] && echo by-the-role\n'


@pytest.mark.thorough
def test_docker_is_installed_and_ecr_is_entered_by_the_machines_role(laptop):
    laptop.plane.container = Container(image=f"{ECR}/train:1")
    files = {"/srv/docker": DOCKER, "/srv/apt-get": APT, "/srv/aws": AWS}
    commands = [f'install /srv/{name} "$(command -v {name})"' for name in ("apt-get", "aws")]
    machine = laptop.boot(without=["docker"], files=files, commands=commands)

    job = laptop.run("touch ~/ran")

    assert job.log.startswith(f"Installing Docker.\nPulling {ECR}/train:1.\n".encode())
    assert (job.report.outcome, machine.read("/home/ubuntu/ran")) == ("failed_setup", "")
    assert "could not be pulled: denied: not this one" in job.report.detail
    assert machine.run("cat /tmp/password").strip() == "by-the-role"
    assert f"login --username=AWS --password-stdin -- {ECR}" in machine.run("cat /tmp/docker-calls")


@pytest.mark.thorough
def test_a_machine_that_cannot_get_docker_runs_nothing(laptop):
    laptop.plane.container = Container(image="ubuntu")
    laptop.boot(without=["docker"])

    job = laptop.run("echo outside")

    assert job.report.outcome == "failed_setup"
    assert "lacks Docker, and installing docker.io failed: no route to the mirror" in job.report.detail
    assert b"outside" not in job.log
