#!/usr/bin/env python3
"""Packs the npm packages and the MCP registry's entry, all at the version in Cargo.toml."""

import argparse
import json
import shutil
import subprocess
import tempfile
import tomllib
from pathlib import Path
from typing import Any

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
CRATE = tomllib.loads((REPOSITORY_ROOT / "Cargo.toml").read_text())["package"]
PACKAGE_NAME = CRATE["name"]
VERSION = CRATE["version"]

# Node's names for each Rust target. The Linux binaries are static, so the C library does not matter.
PLATFORMS = {
    "x86_64-unknown-linux-musl": ("linux", "x64"),
    "aarch64-unknown-linux-musl": ("linux", "arm64"),
    "x86_64-apple-darwin": ("darwin", "x64"),
    "aarch64-apple-darwin": ("darwin", "arm64"),
    "x86_64-pc-windows-msvc": ("win32", "x64"),
}


def get_platform_package_name(target: str) -> str:
    return "-".join([PACKAGE_NAME, *PLATFORMS[target]])


def pack_package(
    output_directory: Path, manifest: dict[str, Any], program: Path, program_name: str, *documents: str
) -> None:
    with tempfile.TemporaryDirectory() as temp_directory:
        package_directory = Path(temp_directory)
        (package_directory / "package.json").write_text(json.dumps(manifest, indent=2) + "\n")
        # GitHub Actions artifacts lose their file modes.
        shutil.copyfile(program, package_directory / program_name).chmod(0o755)
        for document in ("LICENSE", *documents):
            shutil.copyfile(REPOSITORY_ROOT / document, package_directory / document)
        subprocess.run(
            ["npm", "pack", "--loglevel=warn", "--pack-destination", output_directory],
            cwd=package_directory,
            check=True,
        )


def resolve_path(argument: str) -> Path:
    return Path(argument).resolve()


def parse_target_and_binary(argument: str) -> tuple[str, Path]:
    target, _, binary = argument.partition("=")
    if target not in PLATFORMS or not Path(binary).is_file():
        targets = ", ".join(PLATFORMS)
        raise argparse.ArgumentTypeError(
            f"{argument} must be TARGET=BINARY, where BINARY is a file and TARGET is one of {targets}"
        )
    return target, Path(binary)


def build_server_entry(repository: str, url: str) -> dict[str, Any]:
    """Fills in the server.json template for the GitHub repository `repository` (OWNER/NAME)."""
    owner = repository.split("/")[0]
    template = (REPOSITORY_ROOT / "server.json").read_text()
    server_entry: dict[str, Any] = json.loads(template.replace("VERSION", VERSION).replace("OWNER", owner))
    server_entry["repository"] = {"source": "github", "url": url}
    return server_entry


def pack_platform_package(output_directory: Path, target: str, binary: Path, common_fields: dict[str, Any]) -> None:
    system, cpu = PLATFORMS[target]
    manifest = {
        "name": get_platform_package_name(target),
        "description": f"The {system}-{cpu} binary of {PACKAGE_NAME}",
        "os": [system],
        "cpu": [cpu],
        # Yarn would otherwise keep the package in a zip file, from which the binary cannot be executed.
        "preferUnplugged": True,
    }
    program_name = "acp-bridge.exe" if system == "win32" else "acp-bridge"
    pack_package(output_directory, manifest | common_fields, binary, program_name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=resolve_path, help="the directory to write the archives to")
    parser.add_argument("binaries", nargs="+", type=parse_target_and_binary, metavar="TARGET=BINARY")
    parser.add_argument("--repository", metavar="OWNER/NAME", help="on GitHub; without it no server.json is written")
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)

    common_fields = {"version": VERSION, "license": CRATE["license"]}
    launcher_manifest = {
        "name": PACKAGE_NAME,
        "description": CRATE["description"],
        "keywords": CRATE["keywords"],
        "bin": {"acp-bridge": "launcher.cjs"},
        "engines": {"node": ">=26"},
        "optionalDependencies": {get_platform_package_name(target): VERSION for target in PLATFORMS},
    }
    if arguments.repository:
        url = f"https://github.com/{arguments.repository}"
        server_entry = build_server_entry(arguments.repository, url)
        (arguments.output_directory / "server.json").write_text(json.dumps(server_entry, indent=2) + "\n")
        common_fields["repository"] = {"type": "git", "url": f"git+{url}.git"}
        # The MCP registry uses this field to verify that the package and the entry have the same owner.
        launcher_manifest["mcpName"] = server_entry["name"]

    for target, binary in arguments.binaries:
        pack_platform_package(arguments.output_directory, target, binary, common_fields)

    pack_package(
        arguments.output_directory,
        launcher_manifest | common_fields,
        REPOSITORY_ROOT / "npm/launcher.cjs",
        "launcher.cjs",
        "README.md",
        "CHANGELOG.md",
    )


if __name__ == "__main__":
    main()
