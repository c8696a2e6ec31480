//! The supervisor: this binary, re-executed as the parent of one program so that the program's whole process tree is
//! terminated even if the bridge is killed. It runs in its own session, so a host's signal to the bridge's process
//! group does not reach it.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::control::{ControlMessage, ControlReceiver, report_exit};
use super::descendants::{SignalScope, SupervisedProcesses};
use super::token_refresh::{POSSIBLE_REFRESH_TIMEOUT, TokenRefresh};
use super::{ProcessExit, TERMINATION_GRACE_PERIOD, descendants, recursion};
use crate::base::state::FileLock;

const SUPERVISOR_PROCESS_NAME: &str = "acp-keeper";

/// SIGSTOP is repeated because a starting tree forks while it is being paused, and the new process misses the signal.
const SIGSTOP_REPEAT_COUNT: u8 = 3;
const SIGSTOP_REPEAT_INTERVAL: Duration = Duration::from_millis(10);

/// The grace period that remains after a token refresh has run until the shutdown deadline.
const MIN_GRACE_PERIOD: Duration = Duration::from_millis(200);

/// The supervisor's first argument, as JSON. On macOS the executable may have been upgraded since the bridge started,
/// so the serialized names must not change.
#[derive(Serialize, Deserialize)]
pub(super) struct SupervisorConfig {
    #[serde(rename = "lifeline")]
    pub control_socket: RawFd,
    /// Duplicates of the bridge's ends of the program's pipes. An agent exits when one closes, so they stay open until
    /// its token refresh has finished.
    #[serde(rename = "pipes")]
    pub held_pipes: Vec<RawFd>,
    /// Whether the supervisor's direct child is a sandbox program.
    #[serde(rename = "wrapped")]
    pub is_sandboxed: bool,
    #[serde(rename = "renewal")]
    pub token_refresh: Option<TokenRefresh>,
    /// The lock that lets only one of the user's supervisors at a time start a program whose token is due for refresh.
    #[serde(rename = "turn")]
    pub refresh_lock_path: PathBuf,
}

impl SupervisorConfig {
    /// Adds the arguments that precede the supervised program's argv.
    pub fn add_to_command(&self, command: &mut tokio::process::Command, is_agent: bool) -> io::Result<()> {
        let marker = if is_agent { recursion::NESTED_MARKER } else { "tool" };
        command.arg0(SUPERVISOR_PROCESS_NAME).arg(serde_json::to_string(self)?).arg(marker);
        Ok(())
    }
}

pub(super) fn get_supervisor_executable() -> io::Result<PathBuf> {
    // `/proc/self/exe` still works after an upgrade has replaced the file.
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// Runs the supervisor if this process was started as one, and otherwise returns `None`.
pub fn run_if_supervisor() -> Option<ExitCode> {
    let argv: Vec<OsString> = std::env::args_os().collect();
    let [process_name, config_json, _marker, program, args @ ..] = argv.as_slice() else { return None };
    if process_name != SUPERVISOR_PROCESS_NAME {
        return None;
    }
    let config: SupervisorConfig = serde_json::from_str(config_json.to_str()?).ok()?;

    let mut command = std::process::Command::new(program);
    command.args(args).process_group(0);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.and_then(|runtime| runtime.block_on(supervise_program(config, command))) {
        Ok(()) => Some(ExitCode::SUCCESS),
        Err(error) => {
            eprintln!("{SUPERVISOR_PROCESS_NAME}: {error}");
            Some(ExitCode::FAILURE)
        }
    }
}

async fn supervise_program(config: SupervisorConfig, mut command: std::process::Command) -> io::Result<()> {
    let held_pipes = config.held_pipes.iter().copied().map(take_inherited_fd).collect::<io::Result<Vec<_>>>()?;
    let control_socket = UnixStream::from_std(take_inherited_fd(config.control_socket)?.into())?;
    let (from_bridge, to_bridge) = control_socket.into_split();

    // A new session has no controlling terminal, so a sign-in prompt cannot take over the user's.
    rustix::process::setsid()?;
    let is_subreaper = descendants::become_subreaper();
    #[cfg(target_os = "linux")]
    configure_linux_process(&mut command)?;
    let mut control = ControlReceiver::new(from_bridge)?;
    let sigchld = signal(SignalKind::child())?;

    let token_refresh = config.token_refresh.as_ref();
    let refresh_lock = tokio::select! {
        biased;
        lock = acquire_refresh_lock(token_refresh, &config.refresh_lock_path) => lock,
        () = control.wait_for_terminate() => {
            report_exit(&to_bridge, &ProcessExit::Unknown);
            return Ok(());
        }
    };

    let start_time = Instant::now();
    let due_expiry_at_start = token_refresh.and_then(TokenRefresh::get_expiry_if_due);
    let program_pid = match command.spawn() {
        Ok(child) => Pid::from_child(&child),
        Err(error) => {
            report_exit(&to_bridge, &ProcessExit::NotStarted(error.to_string()));
            return Ok(());
        }
    };
    close_stdin_and_stdout()?;

    let program_ready = CancellationToken::new();
    if let (Some(lock), Some(token_refresh)) = (refresh_lock, token_refresh) {
        tokio::spawn(hold_refresh_lock(lock, token_refresh.clone(), program_ready.clone(), start_time));
    }

    let mut processes = SupervisedProcesses::new(program_pid, is_subreaper, sigchld, to_bridge);
    let is_signed_out = handle_control_messages(&mut control, &mut processes, token_refresh, &program_ready).await;

    let mut grace_period = TERMINATION_GRACE_PERIOD;
    if let Some(token_refresh) = token_refresh.filter(|refresh| refresh.is_due_or_in_progress()) {
        processes.send_signal(Signal::CONT, SignalScope::All);

        // If the same token was already due at `start_time`, the program has been able to refresh it since then.
        let is_same_token = token_refresh.get_expiry_if_due() == due_expiry_at_start;
        let due_since = if is_same_token { start_time } else { Instant::now() };
        let refresh_deadline = if is_signed_out { due_since } else { due_since + POSSIBLE_REFRESH_TIMEOUT };
        tokio::select! {
            () = token_refresh.wait_until_idle(refresh_deadline) => {}
            () = processes.wait_for_all() => {}
            () = control.wait_for_shutdown_deadline() => {}
        }

        if let Some(deadline) = control.shutdown_deadline() {
            grace_period = grace_period.min(deadline - Instant::now() + MIN_GRACE_PERIOD);
        }
    }
    drop(held_pipes);

    // bubblewrap kills its whole namespace when it exits, so a SIGTERM to it would skip the agent's grace period.
    let is_bubblewrap = config.is_sandboxed && cfg!(target_os = "linux");
    let sigterm_scope = if is_bubblewrap { SignalScope::ExceptProgram } else { SignalScope::All };
    processes.terminate(sigterm_scope, grace_period).await;
    Ok(())
}

fn take_inherited_fd(raw_fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the bridge left `raw_fd` open for the supervisor, and nothing else in this process owns it.
    let fd = unsafe { OwnedFd::from_raw_fd(raw_fd) };
    rustix::io::fcntl_setfd(&fd, rustix::io::FdFlags::CLOEXEC)?;
    Ok(fd)
}

#[cfg(target_os = "linux")]
fn configure_linux_process(command: &mut std::process::Command) -> io::Result<()> {
    // With a different name, the supervisors survive `killall acp-bridge`.
    rustix::thread::set_name(c"acp-keeper")?;

    // The bridge cleans up after a killed supervisor. The parent-death signal covers the case in which both are killed.
    // SAFETY: the closure makes one system call and does not allocate.
    unsafe { command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?)) };
    Ok(())
}

/// Replaces the supervisor's copies of the pipes with `/dev/null`, so that each closes when the program closes it.
fn close_stdin_and_stdout() -> io::Result<()> {
    let dev_null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&dev_null)?;
    rustix::stdio::dup2_stdout(&dev_null)?;
    Ok(())
}

/// Returns `None` if no refresh is due, if another process completes it first, or if the lock cannot be acquired in
/// time. The program then starts without the lock.
async fn acquire_refresh_lock(token_refresh: Option<&TokenRefresh>, lock_path: &Path) -> Option<FileLock> {
    let token_refresh = token_refresh.filter(|refresh| refresh.get_expiry_if_due().is_some())?;
    tokio::select! {
        result = timeout(POSSIBLE_REFRESH_TIMEOUT, FileLock::acquire(lock_path)) => result.ok()?.ok(),
        () = token_refresh.wait_until_refreshed() => None,
    }
}

/// Holds `_lock` until the token has been refreshed, or the started program shows no sign of refreshing it.
async fn hold_refresh_lock(
    _lock: FileLock,
    token_refresh: TokenRefresh,
    program_ready: CancellationToken,
    start_time: Instant,
) {
    let program_idle = async {
        let _ = timeout(POSSIBLE_REFRESH_TIMEOUT, program_ready.cancelled()).await;
        token_refresh.wait_until_idle(start_time + POSSIBLE_REFRESH_TIMEOUT).await;
    };
    tokio::select! {
        () = token_refresh.wait_until_refreshed() => {}
        () = program_idle => {}
    }
}

/// Runs until the program exits or `Terminate` arrives. Returns whether `SignedOut` was received.
async fn handle_control_messages(
    control: &mut ControlReceiver,
    processes: &mut SupervisedProcesses,
    token_refresh: Option<&TokenRefresh>,
    program_ready: &CancellationToken,
) -> bool {
    let mut remaining_sigstops = 0;
    let mut is_signed_out = false;

    loop {
        tokio::select! {
            message = control.next_message() => match message {
                ControlMessage::Pause => {
                    remaining_sigstops = pause_unless_refreshing(processes, token_refresh, SIGSTOP_REPEAT_COUNT);
                }
                ControlMessage::Resume => {
                    processes.send_signal(Signal::CONT, SignalScope::All);
                    remaining_sigstops = 0;
                }
                ControlMessage::Ready => program_ready.cancel(),
                ControlMessage::SignedOut => is_signed_out = true,
                ControlMessage::BeginShutdown => {}
                ControlMessage::Terminate => return is_signed_out,
            },
            () = sleep(SIGSTOP_REPEAT_INTERVAL), if remaining_sigstops > 0 => {
                remaining_sigstops = pause_unless_refreshing(processes, token_refresh, remaining_sigstops - 1);
            }
            () = processes.wait_for_program() => return is_signed_out,
        }
    }
}

/// Sends SIGSTOP and returns `repeat_count`. If the program may be refreshing its token, sends SIGCONT and returns 0.
fn pause_unless_refreshing(
    processes: &mut SupervisedProcesses,
    token_refresh: Option<&TokenRefresh>,
    repeat_count: u8,
) -> u8 {
    if token_refresh.is_some_and(TokenRefresh::is_due_or_in_progress) {
        processes.send_signal(Signal::CONT, SignalScope::All);
        return 0;
    }
    processes.send_signal(Signal::STOP, SignalScope::All);
    repeat_count
}
