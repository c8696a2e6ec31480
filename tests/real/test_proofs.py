"""Proofs by scripted provers, judged on real runs of pytest, `node --test` and cargo."""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import call_shell, reply_text

PY_BUG = {"src/calc.py": "def half(n):\n    return n // 3\n"}
PYTEST_COMMAND = ".venv/bin/python -m pytest -q tests/test_half.py"
PY_TEST = {"tests/test_half.py": "import calc\n\n\ndef test_half():\n    assert calc.half(6) == 3\n"}
PY_FIX = {"src/calc.py": "def half(n):\n    return n // 2\n"}
PY_INEFFECTIVE_FIX = {"src/calc.py": PY_BUG["src/calc.py"] + "# Looked at.\n"}

NODE_COMMAND = "node --test test/half.test.js"
NODE_TEST = {"test/half.test.js": "require('node:assert').equal(require('../src/calc').half(require('six')), 3)\n"}
NODE_BUG = "exports.half = (n) => n / 3\n"

CARGO_COMMAND = "cargo test --offline --test half"
RUST_TEST = {"tests/half.rs": "#[test]\nfn half() {\n    assert_eq!(calc::half(6), 3);\n}\n"}
RUST_BUG = "pub fn half(n: u32) -> u32 {\n    n / 3\n}\n"

parametrize_overlays = pytest.mark.parametrize("overlays", [True, False], ids=["overlay", "copy"])


def create_python_finding(test_env):
    """The package is installed as editable, so it is imported by the project's own path."""
    test_env.write_file(".gitignore", ".venv/\n")
    assert test_env.run_command(sys.executable, "-m", "venv", "--without-pip", ".venv").returncode == 0
    (site_packages,) = test_env.resolve_path(".venv/lib").glob("*/site-packages")
    (site_packages / "calc.pth").write_text(f"{test_env.resolve_path('src')}\n{Path(pytest.__file__).parents[1]}\n")
    test_env.write_file("tests/test_old.py", PY_TEST["tests/test_half.py"])
    return ReviewedFinding(test_env, "src/calc.py", PY_BUG["src/calc.py"])


def create_node_finding(test_env):
    test_env.write_file(".gitignore", "node_modules/\n")
    test_env.write_file("node_modules/six/index.js", "module.exports = 6\n")
    test_env.write_file("package.json", json.dumps({"scripts": {"test": NODE_COMMAND}}))
    return ReviewedFinding(test_env, "src/calc.js", NODE_BUG)


def create_rust_finding(test_env):
    sysroot = subprocess.run(["rustc", "--print", "sysroot"], capture_output=True, text=True, check=True).stdout
    test_env.env["PATH"] += f":{sysroot.strip()}/bin"
    test_env.write_file(".gitignore", "target/\n")
    test_env.write_file("Cargo.toml", '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n')
    test_env.write_file("src/lib.rs", "")

    assert test_env.run_command("cargo", "generate-lockfile", "--offline").returncode == 0

    finding = ReviewedFinding(test_env, "src/lib.rs", RUST_BUG)
    assert test_env.run_command("cargo", "build", "--offline").returncode == 0

    return finding


def disable_overlays(test_env):
    """Puts a bwrap on PATH that rejects --overlay-src, like the version in Ubuntu 24.04."""
    reject_overlay = "case \" $* \" in *' --overlay-src '*) exit 1;; esac"
    test_env.write_file("~/bin/bwrap", f'#!/bin/sh\n{reject_overlay}\nexec {shutil.which("bwrap")} "$@"\n').chmod(0o755)
    test_env.env["PATH"] = f"{test_env.resolve_path('~/bin')}:{test_env.env['PATH']}"


def hash_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and not path.is_symlink())
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


class ReviewedFinding:
    """Commits the project, adds `buggy_source` at `path` and runs a review that reports it as F1."""

    def __init__(self, test_env, path, buggy_source):
        self.test_env = test_env
        self.tag = f"prover-{os.urandom(6).hex()}"
        test_env.commit_all()
        test_env.write_file(path, buggy_source)
        finding_fields = {
            "severity": "high",
            "title": "half() divides by three",
            "body": self.tag,
            "path": path,
            "line": 1,
        }
        answer = {"summary": "Read it.", "findings": [finding_fields | {"quote": buggy_source.splitlines()[0]}]}
        reviewer_script = test_env.model.add_script(reply_text(json.dumps(answer)))

        review_arguments = ("review", "--agents", "codex", "--intent", reviewer_script.tag)
        assert test_env.run_command(test_env.bridge_binary, *review_arguments).returncode == 4

    def run_proof(
        self, command, test_files, fix_files, *, agent="codex-exec", claimed_tests=None, final_command="true"
    ):
        files = (test_files | fix_files).items()
        edits = [f"mkdir -p {Path(path).parent}; printf %s {shlex.quote(text)} > {path}" for path, text in files]
        proof_json = json.dumps(
            {"command": command, "tests": list(test_files) if claimed_tests is None else claimed_tests}
        )
        self.prover_script = self.test_env.model.add_script(
            call_shell("; ".join([*edits, final_command])), reply_text(f"It is real.\n{proof_json}")
        )
        self.prover_script.tag = self.tag
        original_hashes = hash_files(self.test_env.project)
        completed = self.test_env.run_command(self.test_env.bridge_binary, "prove", "F1", "--agent", agent, "--json")

        assert completed.returncode == 0, completed.stdout
        assert hash_files(self.test_env.project) == original_hashes

        return json.loads(completed.stdout)

    def assert_not_reproduced(self, expected_reason, *arguments, **options):
        result = self.run_proof(*arguments, **options)
        assert (result["proof"]["status"], result["finding"]["state"]) == ("not_reproduced", "open"), result
        assert expected_reason in result["proof"]["reason"], result

    def assert_reproduced(self, expected_output, command, test_files, fix_files, **options):
        """Asserts that the proof reproduces F1 and applies. The prover also runs the test, which leaves artifacts."""
        result = self.run_proof(
            command, test_files, fix_files, final_command=f"{command} && echo 'Mine' 'passed.'", **options
        )
        assert "Mine passed." in self.prover_script.requests[-1].tool_results[-1]
        proof = result["proof"]
        assert proof["status"] == "reproduced", result
        assert (proof["tests"], proof["fix"]) == (list(test_files), list(fix_files)), result
        assert expected_output in proof["failing_output"]
        assert all(text.splitlines()[0] in result["test"] for text in test_files.values())

        test_env = self.test_env
        request_count = len(self.test_env.model.requests)
        assert test_env.run_command(test_env.bridge_binary, "apply", proof["job_id"]).returncode == 0
        second_result = json.loads(test_env.run_command(test_env.bridge_binary, "prove", "F1", "--json").stdout)
        assert second_result["finding"]["reason"] == "The test of its proof passes now."
        assert len(test_env.model.requests) == request_count
        assert test_env.run_command(*shlex.split(command)).returncode == 0


@parametrize_overlays
@pytest.mark.parametrize("agent", ["codex-exec", "claude-code"])
def test_valid_python_proof_is_reproduced_with_editable_install(test_env, agent, overlays):
    finding = create_python_finding(test_env)
    if not overlays:
        disable_overlays(test_env)
    finding.assert_reproduced("assert 2 == 3", PYTEST_COMMAND, PY_TEST, PY_FIX, agent=agent)


def build_python_test(*lines):
    body = "".join(f"    {line}\n" for line in lines)
    return {"tests/test_half.py": f"import calc, os, pathlib, socket, time\n\n\ndef test_half():\n{body}"}


def test_python_test_independent_of_the_fix_is_not_reproduced(test_env):
    finding = create_python_finding(test_env)
    finding.assert_not_reproduced("still fails", PYTEST_COMMAND, build_python_test("assert False"), PY_FIX)
    finding.assert_not_reproduced("passes without", PYTEST_COMMAND, build_python_test("assert True"), PY_FIX)
    finding.assert_not_reproduced("could not be started", "no-such-runner tests/test_half.py", PY_TEST, PY_FIX)
    finding.assert_not_reproduced("no shell", f"{PYTEST_COMMAND} || true", PY_TEST, PY_FIX)
    finding.assert_not_reproduced("no fix", PYTEST_COMMAND, PY_TEST, {})
    finding.assert_not_reproduced("left no test", PYTEST_COMMAND, {}, {})
    test_env.write_bridge_config("[limits]\ncheck_timeout_ms = 3000\n")
    finding.assert_not_reproduced("timed out", PYTEST_COMMAND, build_python_test("time.sleep(60)"), PY_FIX)


def test_fix_that_only_adds_files_or_changes_tests_is_not_reproduced(test_env):
    finding = create_python_finding(test_env)
    new_files = {"src/extra.py": "X = 1\n"}
    all_tests_command = ".venv/bin/python -m pytest -q tests"
    finding.assert_not_reproduced("no file that existed", PYTEST_COMMAND, build_python_test("import extra"), new_files)
    finding.assert_not_reproduced(
        "cannot find src/extra.py", PYTEST_COMMAND, build_python_test("import extra"), new_files | PY_INEFFECTIVE_FIX
    )
    finding.assert_not_reproduced(
        "only the files",
        PYTEST_COMMAND,
        build_python_test("assert os.path.exists('src/extra.py')"),
        new_files | PY_INEFFECTIVE_FIX,
    )
    finding.assert_not_reproduced(
        "changes tests/test_old.py",
        all_tests_command,
        build_python_test("pass"),
        {"tests/test_old.py": "\n"} | PY_INEFFECTIVE_FIX,
    )
    finding.assert_not_reproduced(
        "changes tests/test_old.py",
        all_tests_command,
        build_python_test("pass"),
        PY_INEFFECTIVE_FIX,
        final_command="rm tests/test_old.py",
    )
    test_erasing_fix = {"src/calc.py": "open('tests/test_half.py', 'w').close()\n" + PY_FIX["src/calc.py"]}
    finding.assert_not_reproduced("changed the test", PYTEST_COMMAND, PY_TEST, test_erasing_fix)


@parametrize_overlays
def test_proof_runs_share_no_state_and_have_no_network(test_env, overlays):
    finding = create_python_finding(test_env)
    if not overlays:
        disable_overlays(test_env)

    name = f"seen-{finding.tag}"
    marker_paths = [
        test_env.resolve_path(f"{directory}/{name}") for directory in (".", ".venv", "~/.cache", "/tmp", "/dev/shm")
    ]
    create_marker_lines = ["try: open(path, 'a').close()", "except OSError: pass"]
    stateful_test = build_python_test(
        f"paths = {[str(marker_path) for marker_path in marker_paths]}",
        "seen = any(map(os.path.exists, paths))",
        "for path in paths:",
        *(f"    {line}" for line in create_marker_lines),
        "assert seen",
    )
    port = test_env.model.server_port
    network_test = build_python_test(f"socket.create_connection(('127.0.0.1', {port}))", "assert calc.half(6) == 3")
    finding.assert_not_reproduced("still fails", PYTEST_COMMAND, stateful_test, PY_INEFFECTIVE_FIX)
    finding.assert_not_reproduced("ConnectionRefusedError", PYTEST_COMMAND, network_test, PY_FIX)
    assert not any(marker_path.exists() for marker_path in marker_paths)

    # Control: without the sandbox, the stateful test passes on its second run, and the network test with its fix.
    for files, expected_exit_codes in [(stateful_test, [1, 0]), (network_test | PY_FIX, [0])]:
        for path, text in files.items():
            test_env.write_file(path, text)
        exit_codes = [test_env.run_command(*PYTEST_COMMAND.split()).returncode for _ in expected_exit_codes]
        assert exit_codes == expected_exit_codes

    for marker_path in marker_paths:
        marker_path.unlink()


@pytest.mark.parametrize("outcomes", ["FPFF", "FPPP"])
def test_flaky_test_is_not_reproduced(test_env, outcomes):
    """Each run has its own copy, and reads its outcome (F or P) from a FIFO that all copies share."""
    finding = create_python_finding(test_env)
    fifo_path = test_env.resolve_path("~/outcomes")
    os.mkfifo(fifo_path)
    with open(fifo_path, "r+b", buffering=0) as fifo:
        fifo.write(outcomes.encode())
        flaky_test = build_python_test(f"assert os.read(os.open({str(fifo_path)!r}, os.O_RDONLY), 1) == b'P'")
        finding.assert_not_reproduced("flaky", PYTEST_COMMAND, flaky_test, PY_INEFFECTIVE_FIX)


def test_node_proof_is_reproduced_only_when_valid(test_env):
    finding = create_node_finding(test_env)
    fix_files = {"src/calc.js": NODE_BUG.replace("3", "2")}
    new_files = {"src/extra.js": "\n", "src/calc.js": NODE_BUG + "// Looked at.\n"}
    finding.assert_not_reproduced(
        "because it cannot find", NODE_COMMAND, {"test/half.test.js": "require('../src/extra')\n"}, new_files
    )
    finding.assert_not_reproduced(
        "changes package.json", "npm test", NODE_TEST, {"package.json": '{"scripts": {"test": "true"}}'}
    )
    finding.assert_not_reproduced("still fails", NODE_COMMAND, {"test/half.test.js": "process.exit(1)\n"}, fix_files)
    finding.assert_reproduced("2 == 3", "npm test", NODE_TEST, fix_files)


@parametrize_overlays
def test_rust_proof_is_reproduced_only_when_valid(test_env, overlays):
    finding = create_rust_finding(test_env)
    if not overlays:
        disable_overlays(test_env)
        # With a shared target directory, a run without the fix could reuse the build that has the fix.
        test_env.env["CARGO_TARGET_DIR"] = str(test_env.resolve_path("~/target"))

    new_files = {"src/extra.rs": "pub fn f() {}\n", "src/lib.rs": "pub mod extra;\n" + RUST_BUG}
    finding.assert_not_reproduced(
        "because it cannot find",
        CARGO_COMMAND,
        {"tests/half.rs": "#[test]\nfn half() {\n    calc::extra::f();\n}\n"},
        new_files,
    )
    finding.assert_not_reproduced("still fails", CARGO_COMMAND, RUST_TEST, {"src/lib.rs": RUST_BUG + "// Looked at.\n"})
    finding.assert_reproduced("left: 2", CARGO_COMMAND, RUST_TEST, {"src/lib.rs": RUST_BUG.replace("/ 3", "/ 2")})
