"""No Docker engine is needed: Compose checks its file, and the rest is compared with the code."""

import json
import re
import subprocess

from scenebox_web.cli.main import build_parser
from tests.support import needs

DOCKER = needs.CHECKOUT / "docker"
SECRETS = dict.fromkeys(["POSTGRES_PASSWORD", "S3_SECRET", "SCENEBOX_SECRET_KEY"], "given")


def compose_config(environment):
    command = [needs.program("docker-compose"), "--env-file", "/dev/null", "config", "--format", "json"]
    return subprocess.run(command, cwd=DOCKER, env=environment, capture_output=True, text=True)


def test_compose_accepts_the_file_and_starts_our_roles_with_settings_that_exist():
    done = compose_config(SECRETS)
    assert (done.returncode, done.stderr) == (0, "")
    services = json.loads(done.stdout)["services"]
    assert services.keys() >= {"web", "worker", "postgres", "redis", "s3"}
    pages = ("accounts.md", "operations.md", "storage.md")
    documented = "".join((needs.CHECKOUT / "docs" / page).read_text() for page in pages)
    for name in ("web", "worker"):
        assert build_parser().parse_args(services[name]["command"]).handler == f"server:{name}"
        assert all(f"`{key}`" in documented for key in services[name]["environment"] if not key.startswith("AWS_"))
    assert (services["worker"]["deploy"]["replicas"], "volumes" in services["worker"]) == (2, False)
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}


def test_no_secret_has_a_default():
    for name in SECRETS:
        assert f"Put {name} into" in compose_config({key: "given" for key in SECRETS if key != name}).stderr


def test_the_image_is_not_root_and_gets_all_that_the_wheel_holds():
    assert re.findall(r"^USER (.*)", (DOCKER / "Dockerfile").read_text(), re.MULTILINE) == ["10001"]
    let_in = re.findall(r"^!(.*)", (DOCKER / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    shipped = re.search(r"only-include = (.*)", (needs.CHECKOUT / "pyproject.toml").read_text())[1]
    assert {*json.loads(shipped), "pyproject.toml", "README.md"} <= set(let_in)
