//! Inspects and kills processes by the IDs that the fakes log.

use serde_json::Value;

#[cfg(unix)]
fn parse_pid(pid: &Value) -> rustix::process::Pid {
    rustix::process::Pid::from_raw(pid.as_i64().unwrap() as i32).unwrap()
}

/// Returns the result of `action`, or false if the process does not exist. Windows reuses IDs quickly, so the process
/// must also have the name of a fake or of the bridge.
#[cfg(windows)]
fn with_process(pid: &Value, action: impl FnOnce(&sysinfo::Process) -> bool) -> bool {
    let mut system = sysinfo::System::new().unwrap();
    let pid = sysinfo::Pid::from_u32(pid.as_u64().unwrap() as u32);
    system.refresh_processes_specifics(sysinfo::ProcessesToUpdate::Some(&[pid]), true, Default::default());
    system.process(pid).filter(|process| is_test_process(&process.name().to_string_lossy())).is_some_and(action)
}

#[cfg(windows)]
fn is_test_process(name: &str) -> bool {
    name.starts_with("fake-") || name == "acp-bridge.exe"
}

pub fn is_alive(pid: &Value) -> bool {
    #[cfg(unix)]
    return rustix::process::test_kill_process(parse_pid(pid)).is_ok();
    #[cfg(windows)]
    return with_process(pid, |_| true);
}

/// Kills one process with SIGKILL, or its equivalent on Windows.
pub fn kill_process(pid: &Value) {
    #[cfg(unix)]
    rustix::process::kill_process(parse_pid(pid), rustix::process::Signal::KILL).unwrap();
    #[cfg(windows)]
    assert!(with_process(pid, sysinfo::Process::kill));
}
