//! Finds, signals and reaps a supervisor's program and all its descendants.

use std::time::Duration;

use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, kill_process, kill_process_group, test_kill_process, test_kill_process_group,
};
use tokio::net::unix::OwnedWriteHalf;
use tokio::time::timeout;

use super::control::report_exit;
use super::{ProcessExit, table};

/// Each attempt kills the processes forked during the previous one. The limit ends the wait for a process in
/// uninterruptible sleep.
pub const MAX_KILL_ATTEMPTS: usize = 50;
pub const KILL_RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// Makes this process the parent of its orphaned descendants, whatever their session or process group. Returns whether
/// that succeeded. Only Linux supports it.
pub fn become_subreaper() -> bool {
    // Lets the tests run the other platforms' code path on Linux.
    if cfg!(feature = "test-fakes") && std::env::var_os("ACP_BRIDGE_TEST_NO_SUBREAPER").is_some() {
        return false;
    }
    cfg_select! {
        target_os = "linux" => { rustix::process::set_child_subreaper(Some(rustix::process::getpid())).is_ok() }
        _ => { false }
    }
}

pub fn to_pids(raw_pids: Vec<u32>) -> Vec<Pid> {
    raw_pids.into_iter().filter_map(to_pid).collect()
}

fn to_pid(raw_pid: u32) -> Option<Pid> {
    Pid::from_raw(raw_pid.cast_signed())
}

/// The processes of a tree that receive a signal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SignalScope {
    All,
    /// All but the supervisor's direct child.
    ExceptProgram,
}

pub struct SupervisedProcesses {
    program_pid: Pid,
    is_program_running: bool,
    is_subreaper: bool,
    /// If `is_subreaper` is false, the descendants at the last scan, which may have been orphaned since.
    known_pids: Vec<Pid>,
    sigchld: tokio::signal::unix::Signal,
    to_bridge: OwnedWriteHalf,
}

impl SupervisedProcesses {
    pub fn new(
        program_pid: Pid,
        is_subreaper: bool,
        sigchld: tokio::signal::unix::Signal,
        to_bridge: OwnedWriteHalf,
    ) -> Self {
        Self { program_pid, is_program_running: true, is_subreaper, known_pids: Vec::new(), sigchld, to_bridge }
    }

    /// Sends SIGTERM to `sigterm_scope`, waits up to `grace_period`, then sends SIGKILL to every remaining process.
    pub async fn terminate(&mut self, sigterm_scope: SignalScope, grace_period: Duration) {
        for attempt in 0..MAX_KILL_ATTEMPTS {
            if !self.reap_and_check_remaining() {
                return;
            }

            let exit_timeout = if attempt == 0 {
                self.send_signal(Signal::TERM, sigterm_scope);
                grace_period
            } else {
                self.send_signal(Signal::KILL, SignalScope::All);
                KILL_RETRY_INTERVAL
            };
            let _ = timeout(exit_timeout, self.wait_for_all()).await;
        }
    }

    /// Ignores errors from `kill`, since any process may have exited after the scan.
    pub fn send_signal(&mut self, signal: Signal, scope: SignalScope) {
        let pids = self.find_pids();
        for &pid in &pids {
            if scope == SignalScope::All || pid != self.program_pid {
                let _ = kill_process(pid, signal);
            }
        }

        if signal == Signal::TERM {
            // A stopped process cannot handle SIGTERM.
            for &pid in &pids {
                let _ = kill_process(pid, Signal::CONT);
            }
        } else if signal == Signal::KILL {
            let _ = kill_process_group(self.program_pid, signal);
        }

        // PIDs are not kept across a pause, which may last long enough for one to be reused.
        if !self.is_subreaper && ![Signal::STOP, Signal::CONT].contains(&signal) {
            self.known_pids = pids;
        }
    }

    fn find_pids(&self) -> Vec<Pid> {
        let supervisor_pid = std::process::id();
        to_pids(table::find_with_descendants(|pid, parent_pid| {
            parent_pid == supervisor_pid || self.is_orphaned_descendant(pid, supervisor_pid)
        }))
    }

    fn is_orphaned_descendant(&self, raw_pid: u32, supervisor_pid: u32) -> bool {
        if self.is_subreaper || raw_pid == supervisor_pid {
            return false;
        }
        to_pid(raw_pid).is_some_and(|pid| self.known_pids.contains(&pid))
            || table::get_session_id(raw_pid) == Some(supervisor_pid)
    }

    /// Waits until the program has exited. Its descendants may still be running.
    pub async fn wait_for_program(&mut self) {
        loop {
            self.reap_and_check_remaining();
            if !self.is_program_running {
                return;
            }
            self.wait_for_possible_exit().await;
        }
    }

    /// Waits until the program and all its descendants have exited.
    pub async fn wait_for_all(&mut self) {
        while self.reap_and_check_remaining() {
            self.wait_for_possible_exit().await;
        }
    }

    async fn wait_for_possible_exit(&mut self) {
        if self.is_subreaper || self.is_program_running {
            self.sigchld.recv().await;
        } else {
            // The remaining processes have other parents, so their exit sends no SIGCHLD here.
            tokio::time::sleep(KILL_RETRY_INTERVAL).await;
        }
    }

    /// Reaps the children that have exited, and returns whether any process of the tree remains.
    fn reap_and_check_remaining(&mut self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.program_pid => {
                    self.is_program_running = false;
                    report_exit(&self.to_bridge, &to_process_exit(status));
                }
                Ok(Some(_)) => {}
                Ok(None) => return true,
                // The error is ECHILD: there are no children.
                Err(_) if self.is_subreaper => return false,
                Err(_) => {
                    self.known_pids.retain(|pid| test_kill_process(*pid).is_ok());
                    return !self.known_pids.is_empty() || test_kill_process_group(self.program_pid).is_ok();
                }
            }
        }
    }
}

fn to_process_exit(status: WaitStatus) -> ProcessExit {
    match (status.exit_status(), status.terminating_signal()) {
        (Some(code), _) => ProcessExit::Code(code),
        (None, Some(signal)) => ProcessExit::Signal(signal),
        (None, None) => ProcessExit::Unknown,
    }
}
