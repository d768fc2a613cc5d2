"""cluster.yaml, checked without calling a cloud."""

import json
import re
import shlex
import sys
from pathlib import Path

import botocore.session
import pytest
import yaml
from botocore.validate import validate_parameters

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def config():
    """With Ray's defaults filled in, as `ray up` would use it."""
    from ray.autoscaler._private.util import prepare_config

    return prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))


def list_commands(config):
    return [line for key, lines in config.items() if key.endswith("_commands") for line in lines]


def test_ray_and_the_ec2_schema_accept_it(config):
    from ray.autoscaler._private.util import validate_config

    validate_config(config)
    shape = botocore.session.Session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for node in config["available_node_types"].values():
        validate_parameters(node["node_config"] | {"MinCount": 1, "MaxCount": 1}, shape)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_ray_start_knows_every_option(config):
    from ray.scripts.scripts import start

    known = {name for option in start.params for name in option.opts}
    used = [shlex.split(line)[2:] for line in list_commands(config) if line.startswith("ray start")]
    assert len(used) == 2
    assert {word.partition("=")[0] for words in used for word in words} <= known


def test_it_scales_from_nothing_on_spot_nodes(config):
    nodes = config["available_node_types"]
    head, solves, training = (nodes[name] for name in (config["head_node_type"], "solves", "training"))
    assert head["resources"] == {"CPU": 0}
    assert "InstanceMarketOptions" not in head["node_config"]
    assert solves["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert training["resources"]["GPU"] == 1
    assert solves["min_workers"] == training["min_workers"] == 0
    assert config["max_workers"] == solves["max_workers"] + training["max_workers"]
    assert "--autoscaling-config" in config["head_start_ray_commands"][-1]


def test_versions_are_those_that_are_tested(config):
    pinned = re.search(r"^ray==(.+)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[1]
    images = re.findall(r"rayproject/ray:([\w.-]+)", json.dumps(config))
    assert set(images) == {f"{pinned}-py3{sys.version_info.minor}-{kind}" for kind in ("cpu", "gpu")}
    installs = [line for line in list_commands(config) if "pip install" in line]
    assert installs
    assert all("constraints.txt" in line or "==" in line for line in installs)


def test_nothing_is_open(config):
    assert config["auth_mode"] == "token"
    assert config["provider"]["use_internal_ips"]
    assert "0.0.0.0" not in json.dumps(config)
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    for node in config["available_node_types"].values():
        (interface,) = node["node_config"]["NetworkInterfaces"]
        assert interface["Groups"]  # or Ray would make a group that opens SSH
        assert interface["AssociatePublicIpAddress"] is False


def test_every_node_names_a_current_image(config):
    for node in config["available_node_types"].values():
        assert "ubuntu-24.04" in node["node_config"]["ImageId"]


def test_the_autoscaler_starts_gpu_nodes_only_for_gpu_work(config):
    from ray.autoscaler._private.resource_demand_scheduler import get_bin_pack_residual

    gpu_node = config["available_node_types"]["training"]["resources"]
    assert get_bin_pack_residual([gpu_node], [{"CPU": 1}, {"GPU": 1}])[0] == [{"CPU": 1}]


def test_nodes_get_only_what_installs_the_package(config):
    mounts = {Path(source).name for source in config["file_mounts"].values()}
    assert mounts == {"eigentwin", "pyproject.toml", "constraints.txt", "README.md", "LICENSE"}
    assert all((ROOT / name).exists() for name in mounts)
    assert "**/.*" in config["rsync_exclude"]
