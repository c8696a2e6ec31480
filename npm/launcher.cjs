#!/usr/bin/env node
// Starts the binary of the package that npm chose for this platform.
"use strict";

const { spawn } = require("node:child_process");
const { accessSync, constants, readFileSync } = require("node:fs");
const { signals } = require("node:os").constants;
const { join } = require("node:path");

const isWindows = process.platform === "win32";

/**
 * @param {string} message
 * @returns {never}
 */
function exitWithError(message) {
  console.error(`acp-bridge: ${message}`);
  process.exit(1);
}

/** @returns {string} */
function findBinary() {
  /** @type {{name: string, version: string, optionalDependencies: Record<string, string>}} */
  const { name, version, optionalDependencies } = JSON.parse(readFileSync(join(__dirname, "package.json"), "utf8"));
  const platform = `${process.platform}-${process.arch}`;
  const platformPackage = `${name}-${platform}`;
  if (!(platformPackage in optionalDependencies)) {
    const supportedPlatforms = Object.keys(optionalDependencies).map((key) => key.slice(name.length + 1));
    exitWithError(
      `there is no binary for ${platform}, only for ${supportedPlatforms.join(", ")}. Build it from source with cargo.`,
    );
  }
  try {
    const binary = require.resolve(`${platformPackage}/acp-bridge${isWindows ? ".exe" : ""}`);
    accessSync(binary, constants.X_OK);
    return binary;
  } catch (error) {
    if (/** @type {NodeJS.ErrnoException} */ (error).code !== "MODULE_NOT_FOUND") {
      exitWithError(
        `its binary cannot be run (${error}). Install ${name} again, on a file system that allows execution.`,
      );
    }
    exitWithError(
      `${platformPackage}, which contains the binary, is missing: optional dependencies were left out, or were ` +
        `installed for another platform. Run \`npx --package=${name}@${version} ` +
        `--package=${platformPackage}@${version} --include=optional acp-bridge init\`.`,
    );
  }
}

/**
 * @param {string} binary
 * @param {string[]} args
 */
function runAsChild(binary, args) {
  /** @type {NodeJS.Signals[]} */
  const forwardedSignals = ["SIGINT", "SIGTERM", "SIGHUP"];
  for (const signal of forwardedSignals) {
    // On Windows the console signals the child directly, and `kill` would terminate it before its cleanup.
    process.on(signal, () => isWindows || child.kill(signal));
  }
  const child = spawn(binary, args, { stdio: "inherit" });
  child.on("error", (error) => exitWithError(`${binary} cannot be started: ${error.message}.`));
  child.on("exit", (code, signal) => process.exit(signal ? 128 + signals[signal] : code));
}

const binary = findBinary();
const args = process.argv.slice(2);
// Replacing the Node.js process frees its memory, and lets SIGKILL reach the bridge. Windows has no `execve`.
if (process.execve && !isWindows) {
  process.execve(binary, [binary, ...args], process.env);
} else {
  runAsChild(binary, args);
}
