//! Translates sandbox rules to a profile for Seatbelt, the sandbox of macOS, and adapts build commands to it.
//! Seatbelt does not allow a sandboxed program to start another sandbox.

use std::ffi::OsString;
use std::path::Path;

use itertools::Itertools;

use super::{PathRule, PathRules, find_pinned_directories};

/// Without these, Xcode starts a sandbox for package manifests, plugins, scripts and macros.
const XCODE_NO_SANDBOX_ARGS: &[&str] = &[
    "-IDEPackageSupportDisableManifestSandbox=YES",
    "-IDEPackageSupportDisablePluginExecutionSandbox=YES",
    "ENABLE_USER_SCRIPT_SANDBOXING=NO",
    "OTHER_SWIFT_FLAGS=$(inherited) -disable-sandbox",
];
const SWIFT_NO_SANDBOX_FLAG: &str = "--disable-sandbox";

/// The start of a profile statement, up to the path that it applies to.
type StatementPrefix = &'static str;

const DENY_RENAME_STATEMENTS: &[StatementPrefix] = &["deny file-write-unlink (literal"];

/// Returns the arguments of `sandbox-exec` up to and including `--`. Paths are passed as parameters, so that none can
/// be parsed as part of the profile. In a profile, the last matching statement takes effect.
pub(super) fn build_args(rules: &PathRules) -> Vec<OsString> {
    let rule_statements = rules.iter().map(|(path, rule)| (path.as_path(), get_rule_statements(*rule)));
    let pin_statements =
        find_pinned_directories(rules).into_iter().map(|directory| (directory, DENY_RENAME_STATEMENTS));

    let mut profile = String::from("(version 1)\n(allow default)\n");
    let mut args = Vec::new();
    for (index, (path, statements)) in rule_statements.chain(pin_statements).enumerate() {
        profile.extend(statements.iter().map(|prefix| format!("({prefix} (param \"P{index}\")))\n")));

        let mut parameter = OsString::from(format!("P{index}="));
        parameter.push(path);
        args.extend(["-D".into(), parameter]);
    }

    profile += "(allow file-write* (subpath \"/dev\"))\n";
    // `ps` is setuid, so it cannot start inside a sandbox, and test runners use it to find their child processes.
    profile += "(allow process-exec (with no-sandbox) (literal \"/bin/ps\"))\n";

    args.extend(["-p".into(), profile.into(), "--".into()]);
    args
}

fn get_rule_statements(rule: PathRule) -> &'static [StatementPrefix] {
    match rule {
        PathRule::Writable => &["allow file-read-data file-write* (subpath"],
        // Reading is allowed explicitly, because the path may be inside a hidden directory.
        PathRule::ReadOnly | PathRule::TemporaryOverlay | PathRule::EmptyTmpfs => {
            &["allow file-read-data (subpath", "deny file-write* (subpath"]
        }
        PathRule::HiddenFile | PathRule::HiddenDirectory => &["deny file-read-data file-write* (subpath"],
    }
}

/// Returns `args` with the options that keep `program` from starting a sandbox. The bridge's sandbox still confines it.
pub fn disable_nested_sandbox(program: &str, args: &[String]) -> Vec<String> {
    let program_name = Path::new(program).file_name().and_then(|name| name.to_str());
    let mut new_args = args.to_vec();

    match (program_name, args.first().map(String::as_str)) {
        (Some("xcrun"), Some(tool)) => {
            new_args.splice(1.., disable_nested_sandbox(tool, &args[1..]));
        }
        (Some("swift"), Some("build" | "test" | "run" | "package"))
            if !args.iter().any(|arg| arg == SWIFT_NO_SANDBOX_FLAG) =>
        {
            // The flag is not appended, because `swift run` passes the arguments after a product's name to the product.
            new_args.insert(1, SWIFT_NO_SANDBOX_FLAG.into());
        }
        (Some("xcodebuild"), _) => {
            for setting in XCODE_NO_SANDBOX_ARGS {
                if !args.iter().map(|arg| get_setting_name(arg)).contains(get_setting_name(setting)) {
                    new_args.push((*setting).to_owned());
                }
            }
        }
        _ => {}
    }
    new_args
}

fn get_setting_name(arg: &str) -> &str {
    arg.split_once('=').map_or(arg, |(name, _)| name)
}

/// Returns an explanation for the user if the `output` of a sandboxed program reports that its nested sandbox failed.
pub fn diagnose_nested_sandbox(output: &str) -> Option<String> {
    output.contains("sandbox_apply: Operation not permitted").then(|| {
        format!(
            "The command started a nested sandbox, which macOS does not allow inside the bridge's. Disable it, as \
             `swift test {SWIFT_NO_SANDBOX_FLAG}` does, or use `swift` or `xcodebuild` directly as the check."
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::rules::build_sample_rules;

    /// Returns the new arguments of `command_line`, without the program.
    fn rewrite_command_line(command_line: &str) -> String {
        let argv = command_line.split(' ').map(str::to_owned).collect_vec();
        disable_nested_sandbox(&argv[0], &argv[1..]).join(" ")
    }

    #[test]
    fn profile_has_paths_only_as_parameters_and_the_most_specific_rule_last() {
        let expected = r#"-D P0=/ -D P1=/h/.ssh -D P2=/p") -D P3=/p")/.env -D P4=/p")/.git -D P5=/p") -p (version 1)
(allow default)
(allow file-read-data (subpath (param "P0")))
(deny file-write* (subpath (param "P0")))
(deny file-read-data file-write* (subpath (param "P1")))
(allow file-read-data file-write* (subpath (param "P2")))
(deny file-read-data file-write* (subpath (param "P3")))
(allow file-read-data (subpath (param "P4")))
(deny file-write* (subpath (param "P4")))
(deny file-write-unlink (literal (param "P5")))
(allow file-write* (subpath "/dev"))
(allow process-exec (with no-sandbox) (literal "/bin/ps"))
 --"#;

        assert_eq!(build_args(&build_sample_rules()).join(" ".as_ref()), expected);
    }

    #[test]
    fn only_swift_and_xcode_commands_get_options_that_disable_their_sandbox() {
        assert_eq!(rewrite_command_line("/usr/bin/swift run tool --fast"), "run --disable-sandbox tool --fast");
        assert_eq!(rewrite_command_line("xcrun swift test"), "swift test --disable-sandbox");
        assert_eq!(rewrite_command_line("xcodebuild test"), format!("test {}", XCODE_NO_SANDBOX_ARGS.join(" ")));
        assert_eq!(
            rewrite_command_line("xcodebuild OTHER_SWIFT_FLAGS=-DA"),
            format!("OTHER_SWIFT_FLAGS=-DA {}", XCODE_NO_SANDBOX_ARGS[..3].join(" "))
        );

        for command_line in ["swift test --disable-sandbox", "swift script.swift", "cargo test", "xcrun simctl list"] {
            assert_eq!(rewrite_command_line(command_line), command_line.split_once(' ').unwrap().1);
        }
    }

    #[test]
    fn nested_sandbox_failure_is_distinguished_from_a_denied_write() {
        let diagnosis = diagnose_nested_sandbox("sandbox-exec: sandbox_apply: Operation not permitted").unwrap();

        assert!(diagnosis.contains(SWIFT_NO_SANDBOX_FLAG));
        assert_eq!(diagnose_nested_sandbox("touch: a: Operation not permitted"), None);
    }
}
