//! Resolves the `.cmd` and `.ps1` shims that npm writes on Windows to their targets, since running a shim needs a
//! shell.

use std::io;
use std::path::{Path, PathBuf};

use crate::base::user_file::read_without_bom;

const SCRIPT_EXTENSIONS: &[&str] = &["cmd", "bat", "ps1"];
/// The variables that expand to a shim's directory.
const SCRIPT_DIRECTORY_VARIABLES: &[&str] = &["%dp0%", "%~dp0", "$basedir", "$PSScriptRoot"];

/// Returns the executable and leading arguments that are equivalent to `program`.
pub fn resolve_shim(program: &Path, find_node: impl FnOnce() -> Option<PathBuf>) -> io::Result<Vec<PathBuf>> {
    if !has_extension(program, SCRIPT_EXTENSIONS) {
        return Ok(vec![program.into()]);
    }

    let shim_directory = program.parent().unwrap_or(program);
    let script = read_without_bom(program)?;
    match find_shim_target(&script, shim_directory) {
        Some(target) if has_extension(&target, &["exe"]) => Ok(vec![target]),
        // A batch file that does not mention Node.js may pass `target` to Python or Java instead.
        Some(target) if !has_extension(&target, SCRIPT_EXTENSIONS) && script.contains("node") => {
            let node = Some(shim_directory.join("node.exe")).filter(|path| path.is_file()).or_else(find_node);
            Ok(vec![node.ok_or_else(|| io::Error::other("it needs Node.js, which was not found"))?, target])
        }
        _ => Err(io::Error::other("it is a launcher that needs a shell; configure the program it starts")),
    }
}

/// Returns the last existing file that `script` names relative to `shim_directory`, other than Node.js itself.
fn find_shim_target(script: &str, shim_directory: &Path) -> Option<PathBuf> {
    for quoted_text in script.rsplit('"') {
        let split_text = SCRIPT_DIRECTORY_VARIABLES.iter().find_map(|variable| quoted_text.split_once(variable));
        let Some((_, relative_path)) = split_text else { continue };

        let mut path = shim_directory.to_owned();
        path.extend(relative_path.split(['\\', '/']));
        // npm's own shim also names `npm-prefix.js`, a helper that only looks up the npm prefix.
        if path.is_file() && !path.ends_with("node.exe") && !path.ends_with("npm-prefix.js") {
            return Some(path);
        }
    }
    None
}

/// Whether Windows could run the check program `name` only through a shell. The file need not exist yet.
pub fn needs_shell(name: &str, cwd: &Path) -> bool {
    let path = super::find_check_program(name, cwd).map_or_else(|_| cwd.join(name), |program| program.path);
    resolve_shim(&path, || Some(PathBuf::new())).is_err()
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|actual| extensions.iter().any(|expected| actual.eq_ignore_ascii_case(expected)))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn resolve_test_shim(name: &str, script: &str) -> io::Result<Vec<String>> {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join("pkg")).unwrap();
        for (file_name, content) in [("pkg/cli.js", ""), ("pkg/tool.exe", ""), (name, script)] {
            fs::write(directory.path().join(file_name), content).unwrap();
        }
        let argv = resolve_shim(&directory.path().join(name), || Some("node.exe".into()))?;
        Ok(argv.iter().map(|path| path.file_name().unwrap().to_string_lossy().into_owned()).collect())
    }

    #[test]
    fn shim_resolves_to_its_script_or_executable() {
        let cmd = "IF EXIST \"%dp0%\\node.exe\" (\r\n)\r\n\"%_prog%\"  \"%dp0%\\pkg\\cli.js\" %*\r\n";
        assert_eq!(resolve_test_shim("a.CMD", cmd).unwrap(), ["node.exe", "cli.js"]);
        let ps1 = "& \"$basedir/node$exe\" \"$basedir/pkg/cli.js\" $args";
        assert_eq!(resolve_test_shim("a.ps1", ps1).unwrap(), ["node.exe", "cli.js"]);
        assert_eq!(resolve_test_shim("a.cmd", "\"%~dp0\\pkg\\tool.exe\" %*").unwrap(), ["tool.exe"]);
    }

    #[test]
    fn batch_file_check_is_detected_before_it_runs() {
        let directory = tempfile::tempdir().unwrap();
        for (file_name, content) in
            [("gradlew.bat", "java %*"), ("jest.cmd", "node \"%dp0%/jest.js\""), ("jest.js", "")]
        {
            fs::write(directory.path().join(file_name), content).unwrap();
        }
        let checks = ["./gradlew.bat", "./unwritten.CMD", "./jest.cmd", "cargo"];
        assert_eq!(checks.map(|name| needs_shell(name, directory.path())), [true, true, false, false]);
    }

    #[test]
    fn batch_file_that_is_not_an_npm_shim_is_rejected() {
        for batch in ["echo %1", "java -jar \"%~dp0\\pkg\\cli.js\""] {
            assert!(resolve_test_shim("a.bat", batch).unwrap_err().to_string().contains("needs a shell"));
        }
    }
}
