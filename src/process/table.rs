//! Queries the operating system's process table. A process can exit at any time, so one that cannot be read is
//! treated as absent.

#[cfg(unix)]
pub use system::get_session_id;
pub use system::{get_command_line, has_connected_descendant};

/// Windows reuses the PIDs of exited parents, so a chain of ancestors can form a cycle.
const MAX_ANCESTOR_COUNT: usize = 128;

/// Iterates over the ancestors of `pid`, starting with its parent.
pub fn iter_ancestors(pid: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(system::get_parent_pid(pid), |pid| system::get_parent_pid(*pid)).take(MAX_ANCESTOR_COUNT)
}

/// Returns the processes for which `is_root(pid, parent_pid)` is true, and all their descendants.
#[cfg(unix)]
pub fn find_with_descendants(is_root: impl Fn(u32, u32) -> bool) -> Vec<u32> {
    let mut pids = Vec::new();
    let mut children_by_parent = std::collections::HashMap::<u32, Vec<u32>>::new();
    for (pid, parent_pid) in system::list_processes() {
        if is_root(pid, parent_pid) {
            pids.push(pid);
        } else {
            children_by_parent.entry(parent_pid).or_default().push(pid);
        }
    }

    let mut index = 0;
    while let Some(pid) = pids.get(index) {
        pids.extend(children_by_parent.remove(pid).unwrap_or_default());
        index += 1;
    }
    pids
}

#[cfg(target_os = "linux")]
mod system {
    use std::path::PathBuf;
    use std::{fs, io};

    /// Indices of the fields of `/proc/PID/stat`, counted from the one after the process name.
    const PARENT_PID_FIELD: usize = 1;
    const SESSION_ID_FIELD: usize = 3;

    /// Indices of the columns of `/proc/net/tcp`.
    const TCP_STATE_COLUMN: usize = 3;
    const TCP_INODE_COLUMN: usize = 9;
    const TCP_ESTABLISHED: &str = "01";

    pub fn get_parent_pid(pid: u32) -> Option<u32> {
        read_stat_field(pid, PARENT_PID_FIELD)
    }

    pub fn get_session_id(pid: u32) -> Option<u32> {
        read_stat_field(pid, SESSION_ID_FIELD)
    }

    fn read_stat_field(pid: u32, field_index: usize) -> Option<u32> {
        let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&bytes);
        // The process name is in parentheses and may contain any character, including `)`.
        let (_, fields) = stat.rsplit_once(')')?;
        fields.split_whitespace().nth(field_index)?.parse().ok()
    }

    pub fn get_command_line(pid: u32) -> Vec<String> {
        let bytes = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split('\0').map(str::to_owned).collect()
    }

    /// Whether a descendant of this process has a TCP connection, or denies access to its file descriptors.
    pub fn has_connected_descendant() -> bool {
        let sockets = list_established_sockets();
        let descendants = super::find_with_descendants(|_, parent_pid| parent_pid == std::process::id());
        descendants.into_iter().any(|pid| may_hold_socket(pid, &sockets))
    }

    /// Lists the established TCP sockets, in the form of the symlink targets in `/proc/PID/fd`.
    fn list_established_sockets() -> Vec<PathBuf> {
        let mut sockets = Vec::new();
        for table_path in ["/proc/net/tcp", "/proc/net/tcp6"] {
            for row in fs::read_to_string(table_path).unwrap_or_default().lines() {
                let columns: Vec<_> = row.split_whitespace().collect();
                if let Some(inode) = columns.get(TCP_INODE_COLUMN)
                    && columns[TCP_STATE_COLUMN] == TCP_ESTABLISHED
                {
                    sockets.push(format!("socket:[{inode}]").into());
                }
            }
        }
        sockets
    }

    fn may_hold_socket(pid: u32, sockets: &[PathBuf]) -> bool {
        match fs::read_dir(format!("/proc/{pid}/fd")) {
            Ok(fds) => fds.flatten().any(|fd| fs::read_link(fd.path()).is_ok_and(|target| sockets.contains(&target))),
            Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
        }
    }

    /// Lists the PID and parent PID of every process.
    pub fn list_processes() -> Vec<(u32, u32)> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter_map(|pid| Some((pid, get_parent_pid(pid)?))).collect()
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

    fn read_process_field<T>(pid: u32, get_field: impl FnOnce(&Process) -> T) -> Option<T> {
        let pid = Pid::from_u32(pid);
        let refresh_kind = ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always);

        let mut system = System::new().ok()?;
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, refresh_kind);
        system.process(pid).map(get_field)
    }

    pub fn get_parent_pid(pid: u32) -> Option<u32> {
        read_process_field(pid, Process::parent)?.map(Pid::as_u32)
    }

    pub fn get_command_line(pid: u32) -> Vec<String> {
        let argv = read_process_field(pid, |process| match process.cmd() {
            // The name is available even if the process's memory is not readable.
            [] => vec![process.name().to_owned()],
            argv => argv.to_vec(),
        });
        argv.unwrap_or_default().iter().map(|arg| arg.to_string_lossy().into_owned()).collect()
    }

    #[cfg(unix)]
    pub fn get_session_id(pid: u32) -> Option<u32> {
        read_process_field(pid, Process::session_id)?.map(Pid::as_u32)
    }

    /// Connections cannot be listed on this platform, so one is assumed.
    pub fn has_connected_descendant() -> bool {
        true
    }

    /// Lists the PID and parent PID of every process.
    #[cfg(unix)]
    pub fn list_processes() -> Vec<(u32, u32)> {
        let Ok(mut system) = System::new() else { return Vec::new() };
        system.refresh_processes_specifics(ProcessesToUpdate::All, false, ProcessRefreshKind::nothing());

        let processes = system.processes().iter();
        processes.filter_map(|(pid, process)| Some((pid.as_u32(), process.parent()?.as_u32()))).collect()
    }
}
