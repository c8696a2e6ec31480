"""The npm packages, packed from the binary under test and installed by the real npx from a registry on loopback."""

import functools
import http.server
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import tomllib
from pathlib import Path

import pytest

from harness import call_tool, reply_opinion, reply_text
from harness.mcp_client import McpClient
from test_review import BUGGY_SOURCE, OFF_BY_ONE_FINDING, reply_findings

REPOSITORY_ROOT = Path(__file__).parents[2]
VERSION = tomllib.loads((REPOSITORY_ROOT / "Cargo.toml").read_text())["package"]["version"]
INSTALLED_BINARY = "~/.local/share/acp-bridge/bin/acp-bridge"


def pack_packages(output_directory, binary, *extra_arguments):
    target = f"{platform.machine()}-unknown-linux-musl={binary}"
    path = f"{os.environ['AGENTS_UNDER_TEST']}/node/bin:{os.environ['PATH']}"
    command = [sys.executable, REPOSITORY_ROOT / "npm/pack.py", output_directory, target, *extra_arguments]
    subprocess.run(command, env=os.environ | {"PATH": path}, check=True)


def read_manifest(archive):
    with tarfile.open(archive) as tar_file:
        return json.load(tar_file.extractfile("package/package.json"))


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    directory = tmp_path_factory.mktemp("registry")
    pack_packages(directory, os.environ["BRIDGE_UNDER_TEST"], f"aarch64-apple-darwin={__file__}")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        for archive in directory.glob("*.tgz"):
            release = read_manifest(archive) | {"dist": {"tarball": url + archive.name}}
            listing = {"name": release["name"], "dist-tags": {"latest": VERSION}, "versions": {VERSION: release}}
            (directory / release["name"]).write_text(json.dumps(listing))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield url
        server.shutdown()


@pytest.fixture
def test_env(test_env, registry):
    test_env.env |= {"npm_config_registry": registry, "npm_config_yes": "true", "npm_config_update_notifier": "false"}
    return test_env


def run_checked(test_env, *command):
    completed = test_env.run_command(*command)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout


@pytest.fixture
def launcher(test_env):
    run_checked(test_env, "npm", "install", "--global", "--prefix", test_env.root / "npm", "acp-pair-bridge")
    return test_env.root / "npm/bin/acp-bridge"


def test_npx_init_completes_setup_and_survives_npm_cache_removal(test_env, model):
    init_output = run_checked(test_env, "npx", "acp-pair-bridge", "init", "--yes")
    platform_packages = [
        directory.name for directory in test_env.home.glob(".npm/_npx/*/node_modules/acp-pair-bridge-*")
    ]
    assert len(platform_packages) == 1 and "linux" in platform_packages[0]
    shutil.rmtree(test_env.resolve_path("~/.npm"))

    server_config = json.loads(test_env.read_file("~/.claude.json"))["mcpServers"]["acp-bridge"]
    assert server_config["command"] == str(test_env.resolve_path(INSTALLED_BINARY))
    assert test_env.resolve_path(INSTALLED_BINARY).read_bytes() == Path(test_env.bridge_binary).read_bytes()
    test_env.write_file("src/cache.py", BUGGY_SOURCE)
    reviewer_script = model.add_script(reply_findings(OFF_BY_ONE_FINDING))
    host_script = model.add_script(call_tool("review", intent=reviewer_script.tag), reply_text("Done."))
    run_checked(test_env, "claude", "-p", host_script.tag, "--allowedTools", "mcp__acp-bridge")
    assert '"verdict":"fail"' in host_script.requests[-1].tool_results[0]
    run_checked(test_env, "bash", "-c", re.search(r"echo .*", init_output)[0])
    assert run_checked(test_env, "bash", "-c", ". ~/.bashrc; acp-bridge --version") == f"acp-bridge {VERSION}\n"


def test_running_bridge_survives_an_upgrade(test_env, model):
    old_binary = test_env.write_file(INSTALLED_BINARY, "")
    old_binary.write_bytes(Path(test_env.bridge_binary).read_bytes() + b"an earlier build")
    old_binary.chmod(0o755)
    running_bridge = test_env.start_rpc_process(old_binary, process_class=McpClient).initialize_session()

    run_checked(test_env, "npx", "acp-pair-bridge", "init", "--yes")

    assert test_env.resolve_path(INSTALLED_BINARY).read_bytes() == Path(test_env.bridge_binary).read_bytes()
    assert running_bridge.ask_pair("codex", model.add_script(reply_opinion()))["status"] == "success"


@pytest.mark.parametrize("preload", ["", "delete process.execve"], ids=["with execve", "without execve"])
def test_launcher_forwards_stdin_signals_and_exit_codes(test_env, launcher, preload):
    command = ["node", "--require", test_env.write_file("~/preload.cjs", preload), launcher]
    assert test_env.run_command(*command, "no such command").returncode == 2

    def get_exit_code_after_signal(signal_number, *command):
        client = test_env.start_rpc_process(*command, process_class=McpClient).initialize_session()
        client.process.send_signal(signal_number)
        return client.process.wait(30)

    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        launcher_exit_code = get_exit_code_after_signal(signal_number, *command)
        assert launcher_exit_code == get_exit_code_after_signal(signal_number, test_env.bridge_binary)
    assert test_env.list_processes() == {}


def test_unsupported_platform_is_named_in_the_error(test_env, launcher):
    preload = test_env.write_file("~/preload.cjs", "Object.defineProperty(process, 'platform', {value: 'aix'})")

    completed = test_env.run_command("node", "--require", preload, launcher)

    assert completed.returncode == 1 and "no binary for aix-" in completed.stderr and "darwin-arm64" in completed.stderr


def test_omitted_optional_dependencies_error_suggests_a_working_command(test_env):
    test_env.write_file("~/.npmrc", "omit=optional\n")

    completed = test_env.run_command("npx", "acp-pair-bridge", "--version")

    assert completed.returncode == 1 and "optional dependencies were left out" in completed.stderr
    assert "Ready" in run_checked(test_env, *re.search("`(.*)`", completed.stderr)[1].split(), "--yes")


def test_registry_entry_matches_the_package_and_no_package_has_scripts(tmp_path):
    pack_packages(tmp_path, __file__, "--repository", "some-owner/some-name")

    server = json.loads((tmp_path / "server.json").read_text())
    (package,) = server["packages"]
    launcher = read_manifest(tmp_path / f"{package['identifier']}-{package['version']}.tgz")
    assert launcher["mcpName"] == server["name"] == "io.github.some-owner/acp-bridge"
    assert {server["version"], *launcher["optionalDependencies"].values()} == {VERSION}
    assert not any("scripts" in read_manifest(archive) for archive in tmp_path.glob("*.tgz"))
