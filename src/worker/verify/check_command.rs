//! Parses a check's command line, and identifies the files that define what the check runs.

use std::iter;
use std::path::{Path, PathBuf};

use super::error::CheckSyntaxError;
use crate::base::failure::Result;
use crate::{process, project};

/// For each group of programs, the names of the manifests and configuration files that define what they run.
const DEFINITION_FILES_BY_PROGRAM: &[(&[&str], &[&str])] = &[
    (&["npm", "npx", "pnpm", "yarn", "bun"], &["package.json", ".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml"]),
    (&["cargo"], &["Cargo.toml", "build.rs", ".cargo/config.toml", ".cargo/config", "rust-toolchain.toml"]),
    (&["go"], &["go.mod", "go.work"]),
    (&["pytest", "tox", "uv", "poetry"], &["pyproject.toml", "pytest.ini", "tox.ini", "setup.cfg", "conftest.py"]),
    (&["make"], &["Makefile", "makefile", "GNUmakefile"]),
    (&["just"], &["justfile", "Justfile"]),
    (&["gradle", "gradlew"], &["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"]),
    (&["mvn", "mvnw"], &["pom.xml"]),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CheckCommand {
    /// The command line, as it appears in the result.
    pub command: String,
    pub env: Vec<(String, String)>,
    pub program: String,
    pub args: Vec<String>,
    pub directory: PathBuf,
    /// The bridge detected the check, so it is not a failure if the check finds no tests.
    pub is_detected: bool,
}

impl CheckCommand {
    /// Splits `command` by shell quoting rules. Syntax that requires a shell to execute is rejected.
    pub fn parse(command: &str, directory: &Path) -> Result<Self> {
        let command = command.trim();
        if let Some(operator) = find_shell_operator(command) {
            return Err(CheckSyntaxError::ShellOperator { command: command.into(), operator }.into());
        }

        let escaped_command = if cfg!(windows) { escape_backslashes(command) } else { command.into() };
        let tokens = shell_words::split(&escaped_command)
            .map_err(|source| CheckSyntaxError::InvalidQuoting { command: command.into(), source })?;
        let env: Vec<_> = tokens.iter().map_while(|token| parse_env_assignment(token)).collect();

        let mut remaining_tokens = tokens.into_iter().skip(env.len());
        let program = remaining_tokens.next().ok_or_else(|| CheckSyntaxError::NoProgram { command: command.into() })?;
        if cfg!(windows) && process::needs_shell(&program, directory) {
            return Err(CheckSyntaxError::NeedsShell { command: command.into() }.into());
        }

        Ok(Self {
            command: command.into(),
            env,
            program,
            args: remaining_tokens.collect(),
            directory: directory.into(),
            is_detected: false,
        })
    }

    /// Whether the absolute path `file` defines what this check runs: a file that it names, or its program's manifest.
    pub fn is_defined_by(&self, file: &Path) -> bool {
        if self.names_file(file) {
            return true;
        }

        DEFINITION_FILES_BY_PROGRAM.iter().any(|(programs, manifest_names)| {
            self.runs_any_program(programs) && manifest_names.iter().any(|name| self.reads_manifest(file, name))
        })
    }

    fn iter_tokens(&self) -> impl Iterator<Item = &String> {
        iter::once(&self.program).chain(&self.args)
    }

    /// Whether a token, or the value of an `--option=value` token, resolves to `file`.
    fn names_file(&self, file: &Path) -> bool {
        self.iter_tokens().any(|token| {
            let value = token.rsplit_once('=').map_or(token.as_str(), |(_, value)| value);
            project::resolve_path(&self.directory.join(value)).is_some_and(|path| path == file)
        })
    }

    /// Arguments count too, as in `python -m pytest`.
    fn runs_any_program(&self, programs: &[&str]) -> bool {
        self.iter_tokens()
            .filter_map(|token| Path::new(token).file_stem()?.to_str())
            .any(|name| programs.contains(&name))
    }

    /// Whether `file` is a manifest called `manifest_name` in an ancestor or a descendant of the check's directory. A
    /// tool reads the members' manifests when it runs in a workspace, and the workspace's when it runs in a member.
    fn reads_manifest(&self, file: &Path, manifest_name: &str) -> bool {
        if !file.ends_with(manifest_name) {
            return false;
        }

        file.ancestors().nth(manifest_name.split('/').count()).is_some_and(|package_directory| {
            self.directory.starts_with(package_directory) || package_directory.starts_with(&self.directory)
        })
    }
}

fn parse_env_assignment(token: &str) -> Option<(String, String)> {
    let (name, value) = token.split_once('=')?;
    let is_valid_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');

    is_valid_name.then(|| (name.into(), value.into()))
}

/// Doubles each backslash outside single quotes. On Windows a backslash is a path separator and not an escape.
fn escape_backslashes(command: &str) -> String {
    let mut open_quote = None;
    let mut escaped_command = String::new();
    for character in command.chars() {
        match (open_quote, character) {
            (None | Some('"'), '\\') => escaped_command.push(character),
            (None, '\'' | '"') => open_quote = Some(character),
            (Some(quote), _) if quote == character => open_quote = None,
            _ => {}
        }
        escaped_command.push(character);
    }
    escaped_command
}

/// Returns the first unquoted character that starts a pipe, a list, a redirection or a command substitution.
fn find_shell_operator(command: &str) -> Option<char> {
    let mut open_quote = None;
    let mut characters = command.chars();
    while let Some(character) = characters.next() {
        match (open_quote, character) {
            (None | Some('"'), '\\') if !cfg!(windows) => {
                characters.next();
            }
            (None, '\'' | '"') => open_quote = Some(character),
            (Some(quote), _) if quote == character => open_quote = None,
            (None, '|' | '&' | ';' | '<' | '>' | '`' | '\n') => return Some(character),
            (None, '$') if characters.as_str().starts_with('(') => return Some(character),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse_command(command: &str) -> Result<CheckCommand> {
        CheckCommand::parse(command, &std::path::absolute("/project/app").unwrap())
    }

    #[test]
    fn windows_path_keeps_its_backslashes_in_any_quoting() {
        let tokens = shell_words::split(&escape_backslashes(r#"a\b 'c\d' "e's\" f\"#)).unwrap();
        assert_eq!(tokens, [r"a\b", r"c\d", r"e's\", r"f\"]);
    }

    #[test]
    fn shell_syntax_is_rejected() {
        for command in
            ["a | b", "a&&b", "a;b", "a >f", "a <f", "a `b`", "a $(b)", "a\nb", "a 'b", "a '\\'; b", "", "A=1"]
        {
            assert!(parse_command(command).is_err(), "{command}");
        }
    }

    #[test]
    fn leading_assignments_set_environment_variables() {
        let check = parse_command("CI=1 pytest -k 'a or b' x=y").unwrap();
        assert_eq!((check.env, check.program.as_str()), (vec![("CI".into(), "1".into())], "pytest"));
        assert_eq!(check.args, ["-k", "a or b", "x=y"]);
    }

    #[test]
    fn check_is_defined_by_its_script_or_by_a_manifest_of_its_workspace() {
        for (command, file, expected) in [
            ("npm test", "package.json", true),
            ("npm test", "app/lib/package.json", true),
            ("npm test", "other/package.json", false),
            ("npm test", "app/Cargo.toml", false),
            ("cargo test", ".cargo/config.toml", true),
            ("python -m pytest", "app/conftest.py", true),
            ("sh ../check.sh", "check.sh", true),
            ("jest --config=jest.js", "app/jest.js", true),
            ("./check.sh", "app/README.md", false),
        ] {
            let path = std::path::absolute(format!("/project/{file}")).unwrap();
            assert_eq!(parse_command(command).unwrap().is_defined_by(&path), expected, "{command} {file}");
        }
    }

    proptest! {
        #![proptest_config(crate::base::text::build_seeded_proptest_config(256))]

        #[test]
        fn quoted_arguments_are_passed_unchanged(args in prop::collection::vec(r#"[a|&;<>`$()'"\\ #\n]{0,6}"#, 0..4)) {
            let quoted_args = shell_words::join(&args);
            // A backslash escapes no quote on Windows.
            let quoted_args = if cfg!(windows) { quoted_args.replace(r"'\''", r#"'"'"'"#) } else { quoted_args };
            prop_assert_eq!(parse_command(&format!("run {quoted_args}")).unwrap().args, args);
        }
    }
}
