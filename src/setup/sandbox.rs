//! Diagnoses why the `os` protection layer is unavailable or limited on this machine, and suggests a fix.

use std::env::consts::OS;
use std::fs;
use std::path::Path;

use crate::sandbox::SandboxSupport;

const APPARMOR_PROFILE: &str = "bwrap-userns-restrict";
const SYSCTL_ROOT: &str = "/proc/sys";

/// The sysctl keys that disable user namespaces when they are 0, each with a value that enables them.
const USER_NAMESPACE_SYSCTLS: [(&str, u32); 2] =
    [("kernel.unprivileged_userns_clone", 1), ("user.max_user_namespaces", 15_000)];

pub struct SandboxProblem {
    pub detail: String,
    /// `None` if the sandbox works with a limitation that has no fix.
    pub fix: Option<String>,
}

/// Returns `None` if the sandbox has every capability that this operating system offers.
pub fn diagnose_sandbox(support: SandboxSupport) -> Option<SandboxProblem> {
    let sysctl_root = Path::new(SYSCTL_ROOT);
    let (detail, fix) = match support {
        SandboxSupport::Available(program) if program.supports_nesting || OS != "linux" => return None,
        SandboxSupport::Available(_) => {
            return Some(SandboxProblem { detail: explain_nesting_failure(sysctl_root), fix: None });
        }
        SandboxSupport::Missing(reason) if OS == "linux" => {
            (reason, "Install bubblewrap (`apt install bubblewrap`, `dnf install bubblewrap`).".into())
        }
        SandboxSupport::Missing(reason) => (reason, "Use Linux, WSL or macOS for the OS layer.".into()),
        SandboxSupport::Unusable(reason) => (reason, suggest_startup_fix(OS, sysctl_root)),
    };

    Some(SandboxProblem { detail, fix: Some(format!("{fix} Until then, delegated workers cannot run commands.")) })
}

/// A key that cannot be read does not match. The result only selects the advice, and kernels differ in their keys.
fn has_sysctl_value(sysctl_root: &Path, key: &str, expected: &str) -> bool {
    fs::read_to_string(sysctl_root.join(key.replace('.', "/"))).is_ok_and(|value| value.trim() == expected)
}

/// Returns whether AppArmor restricts unprivileged user namespaces, as it does by default since Ubuntu 24.04.
fn is_restricted_by_apparmor(sysctl_root: &Path) -> bool {
    has_sysctl_value(sysctl_root, "kernel.apparmor_restrict_unprivileged_userns", "1")
}

/// Returns the fix for a sandbox program that is installed but fails to start.
fn suggest_startup_fix(os: &str, sysctl_root: &Path) -> String {
    for (key, enabling_value) in USER_NAMESPACE_SYSCTLS {
        if has_sysctl_value(sysctl_root, key, "0") {
            return format!(
                "User namespaces are disabled. Run `sudo sysctl {key}={enabling_value}`, and persist it in /etc/sysctl.d."
            );
        }
    }

    if is_restricted_by_apparmor(sysctl_root) {
        format!(
            "AppArmor denies bubblewrap a user namespace. Run `sudo apt install apparmor-profiles`, then `sudo cp \
             /usr/share/apparmor/extra-profiles/{APPARMOR_PROFILE} /etc/apparmor.d/`, then `sudo apparmor_parser -r \
             /etc/apparmor.d/{APPARMOR_PROFILE}`."
        )
    } else if os == "linux" {
        "Enable user namespaces. In a container, the container runtime's options control this.".into()
    } else {
        "Start the bridge outside any other sandbox.".into()
    }
}

fn explain_nesting_failure(sysctl_root: &Path) -> String {
    let cause = if is_restricted_by_apparmor(sysctl_root) {
        format!("AppArmor's {APPARMOR_PROFILE} profile forbids that")
    } else {
        "this machine forbids that".into()
    };
    format!(
        "bubblewrap works, but no sandbox can start inside it: {cause}. So an agent with a built-in sandbox, such as \
         Codex, runs in only that sandbox, and `os_sandbox = \"require\"` refuses it. The others keep the OS layer."
    )
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    const APPARMOR_RESTRICTED: (&str, &str) = ("kernel/apparmor_restrict_unprivileged_userns", "1");
    const APPARMOR_UNRESTRICTED: (&str, &str) = ("kernel/apparmor_restrict_unprivileged_userns", "0");
    const NAMESPACES_ENABLED: (&str, &str) = ("user/max_user_namespaces", "100");
    const NAMESPACES_DISABLED: (&str, &str) = ("user/max_user_namespaces", "0");

    /// Creates a substitute for `/proc/sys`. Each entry is a relative path and its value.
    fn create_sysctl_root(entries: [(&str, &str); 2]) -> TempDir {
        let sysctl_root = tempfile::tempdir().unwrap();
        for (relative_path, value) in entries {
            let path = sysctl_root.path().join(relative_path);
            fs::create_dir(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{value}\n")).unwrap();
        }
        sysctl_root
    }

    #[test]
    fn the_apparmor_fix_is_suggested_only_if_apparmor_is_the_cause() {
        for (entries, expected) in [
            ([APPARMOR_RESTRICTED, NAMESPACES_ENABLED], "apparmor_parser -r /etc/apparmor.d/bwrap-userns"),
            ([APPARMOR_RESTRICTED, NAMESPACES_DISABLED], "sysctl user.max_user_namespaces="),
            ([APPARMOR_UNRESTRICTED, NAMESPACES_ENABLED], "container"),
        ] {
            let fix = suggest_startup_fix("linux", create_sysctl_root(entries).path());
            assert!(fix.contains(expected), "{fix}");
        }
    }

    #[test]
    fn a_nesting_failure_names_apparmor_only_if_it_is_restricting() {
        let restricted = create_sysctl_root([APPARMOR_RESTRICTED, NAMESPACES_ENABLED]);
        let unrestricted = create_sysctl_root([APPARMOR_UNRESTRICTED, NAMESPACES_ENABLED]);

        assert!(explain_nesting_failure(restricted.path()).contains(APPARMOR_PROFILE));
        assert!(!explain_nesting_failure(unrestricted.path()).contains("AppArmor"));
    }
}
