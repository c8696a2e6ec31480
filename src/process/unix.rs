//! A process tree on Unix, as the bridge sees it: a supervisor process that spawns the program, and terminates the
//! tree on request or when the control socket closes.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, WaitOptions, kill_process, waitpid};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::child::{SHUTDOWN_STARTED, StartupStage, TreeControls};
use super::control::ControlMessage;
use super::supervisor::SupervisorConfig;
use super::{ChildPipes, Command, ProcessExit, descendants, supervisor, table};
use crate::base::state;

/// Locks the PIDs of the supervisors that have not been reaped. Holding the lock also prevents any other spawn.
fn lock_supervisor_pids() -> MutexGuard<'static, BTreeSet<u32>> {
    static SUPERVISOR_PIDS: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());
    SUPERVISOR_PIDS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct ProcessTree {
    supervisor: tokio::process::Child,
    supervisor_pid: u32,
    exit_reports: BufReader<OwnedReadHalf>,
    /// Owns the write half of the control socket. The kernel closes the socket however the bridge dies, which is how
    /// the supervisor detects that.
    _relay_task: AbortOnDropHandle<()>,
}

impl ProcessTree {
    pub fn spawn(command: &Command, controls: TreeControls) -> io::Result<(Self, ChildPipes, ChildStderr)> {
        let (bridge_socket, supervisor_socket) = UnixStream::pair()?;
        let (stdin_reader, stdin_writer) = io::pipe()?;
        let (stdout_reader, stdout_writer) = io::pipe()?;
        let (stderr_reader, stderr_writer) = io::pipe()?;

        let mut inherited_fds: Vec<OwnedFd> = Vec::new();
        if command.token_refresh.is_some() {
            if command.keeps_stdin_open {
                inherited_fds.push(stdin_writer.try_clone()?.into());
            }
            inherited_fds.push(stdout_reader.try_clone()?.into());
            inherited_fds.push(stderr_reader.try_clone()?.into());
        }
        let config = SupervisorConfig {
            control_socket: supervisor_socket.as_raw_fd(),
            held_pipes: inherited_fds.iter().map(AsRawFd::as_raw_fd).collect(),
            is_sandboxed: command.sandbox.is_some(),
            token_refresh: command.token_refresh.clone(),
            refresh_lock_path: prepare_refresh_lock_path(command).unwrap_or_default(),
        };
        inherited_fds.push(supervisor_socket.into_std()?.into());

        let mut supervisor_command = build_supervisor_command(command, &config)?;
        supervisor_command.stdin(stdin_reader).stdout(stdout_writer).stderr(stderr_writer);
        let (supervisor, supervisor_pid) = spawn_with_inherited_fds(&mut supervisor_command, inherited_fds)?;

        let pipes = ChildPipes {
            stdin: ChildStdin::from_std(OwnedFd::from(stdin_writer).into())?,
            stdout: ChildStdout::from_std(OwnedFd::from(stdout_reader).into())?,
        };
        let stderr = ChildStderr::from_std(OwnedFd::from(stderr_reader).into())?;

        let (from_supervisor, to_supervisor) = bridge_socket.into_split();
        let relay_task = tokio::spawn(relay_control_messages(to_supervisor, controls, command.pause_receiver.clone()));
        let tree = Self {
            supervisor,
            supervisor_pid,
            exit_reports: BufReader::new(from_supervisor),
            _relay_task: AbortOnDropHandle::new(relay_task),
        };
        Ok((tree, pipes, stderr))
    }

    /// Waits until the program exits, by itself or after a stop request.
    pub async fn wait_for_exit(&mut self) -> ProcessExit {
        let mut report = Vec::new();
        let _ = self.exit_reports.read_until(b'\n', &mut report).await;
        if let Ok(exit) = serde_json::from_slice(&report) {
            return exit;
        }

        // The supervisor exited without a report, so its own status is the only information.
        let status = self.supervisor.wait().await.ok();
        status.and_then(|status| status.code()).map_or(ProcessExit::Unknown, ProcessExit::Code)
    }

    pub async fn wait_for_tree_exit(&mut self) {
        let has_cleaned_up = self.supervisor.wait().await.is_ok_and(|status| status.success());
        lock_supervisor_pids().remove(&self.supervisor_pid);
        if !has_cleaned_up && !cfg!(test) {
            kill_orphans(self.supervisor_pid).await;
        }
    }
}

/// Returns `None` if `command` refreshes no token or the state directory is unusable. It then starts without the lock.
fn prepare_refresh_lock_path(command: &Command) -> Option<PathBuf> {
    let token_refresh = command.token_refresh.as_ref()?;
    let lock_directory = command
        .state_directory
        .as_ref()?
        .create_state_subdirectory("renewals")
        .inspect_err(|error| tracing::warn!(%error, "failed to create the directory for token refresh locks"))
        .ok()?;
    Some(lock_directory.join(state::hash_path(&token_refresh.token_file)))
}

fn build_supervisor_command(command: &Command, config: &SupervisorConfig) -> io::Result<tokio::process::Command> {
    static SUBREAPER_INIT: Once = Once::new();

    let mut argv: Vec<OsString> = command.sandbox.iter().flat_map(|sandbox| sandbox.argv_prefix()).collect();
    argv.push(command.program.path.clone().into());
    argv.extend(command.args.iter().cloned());

    let mut supervisor_command;
    if cfg!(test) {
        // The unit tests' executable cannot act as a supervisor, so the program is spawned directly.
        supervisor_command = command.to_tokio_command(argv.remove(0));
    } else {
        SUBREAPER_INIT.call_once(|| _ = descendants::become_subreaper());
        supervisor_command = command.to_tokio_command(supervisor::get_supervisor_executable()?);
        config.add_to_command(&mut supervisor_command, command.is_agent)?;
    }
    supervisor_command.args(argv);
    Ok(supervisor_command)
}

/// Sends each change of `controls` and `pause_receiver` to the supervisor. Never returns, since dropping
/// `to_supervisor` terminates the tree.
async fn relay_control_messages(
    mut to_supervisor: OwnedWriteHalf,
    controls: TreeControls,
    pause_receiver: Option<watch::Receiver<bool>>,
) {
    let TreeControls { stop_token, mut stage } = controls;
    let mut pause_receiver = pause_receiver.unwrap_or_else(|| watch::channel(false).1);
    let mut is_paused = false;
    let mut has_sent_terminate = false;
    let mut has_sent_shutdown = false;

    loop {
        let message = tokio::select! {
            biased;
            Ok(()) = stage.changed() => match *stage.borrow() {
                StartupStage::SignedOut => ControlMessage::SignedOut,
                StartupStage::Starting | StartupStage::Ready => ControlMessage::Ready,
            },
            () = SHUTDOWN_STARTED.cancelled(), if !has_sent_shutdown => ControlMessage::BeginShutdown,
            () = stop_token.cancelled(), if !has_sent_terminate => ControlMessage::Terminate,
            Ok(()) = pause_receiver.changed() => {
                if *pause_receiver.borrow() { ControlMessage::Pause } else { ControlMessage::Resume }
            }
            // The sender that paused the tree has been dropped.
            () = async {}, if is_paused && pause_receiver.has_changed().is_err() => ControlMessage::Resume,
            else => return std::future::pending().await,
        };

        match message {
            ControlMessage::Pause => is_paused = true,
            ControlMessage::Resume => is_paused = false,
            ControlMessage::Terminate => has_sent_terminate = true,
            ControlMessage::BeginShutdown => has_sent_shutdown = true,
            ControlMessage::Ready | ControlMessage::SignedOut => {}
        }
        // The write fails only if the supervisor has exited, and then nothing needs the message.
        let _ = to_supervisor.write_u8(message as u8).await;
    }
}

/// Kills the processes of a supervisor that died: the rest of its session and, on Linux, the orphans that were
/// reparented to the bridge.
async fn kill_orphans(supervisor_pid: u32) {
    let bridge_pid = std::process::id();
    let bridge_session_id = table::get_session_id(bridge_pid);

    for _ in 0..descendants::MAX_KILL_ATTEMPTS {
        let orphans = table::find_with_descendants(|pid, parent_pid| {
            let session_id = table::get_session_id(pid);
            // A child in the bridge's session was inherited from the script that started the bridge.
            let is_reparented =
                parent_pid == bridge_pid && session_id != bridge_session_id && !lock_supervisor_pids().contains(&pid);
            session_id == Some(supervisor_pid) || is_reparented
        });
        if orphans.is_empty() {
            return;
        }

        for pid in descendants::to_pids(orphans) {
            // These fail if the process has exited, or is not a child of the bridge.
            let _ = kill_process(pid, Signal::KILL);
            let _ = waitpid(Some(pid), WaitOptions::NOHANG);
        }
        tokio::time::sleep(descendants::KILL_RETRY_INTERVAL).await;
    }
}

/// Spawns a process that inherits `fds`, closes them in the bridge, and returns the process with its PID.
///
/// Clearing close-on-exec in `pre_exec` would rule out `posix_spawn`, and `fork` blocks every other call for a time
/// that grows with the bridge's memory.
fn spawn_with_inherited_fds(
    command: &mut tokio::process::Command,
    fds: Vec<OwnedFd>,
) -> io::Result<(tokio::process::Child, u32)> {
    let mut supervisor_pids = lock_supervisor_pids();
    let spawn_result =
        fds.iter().try_for_each(|fd| Ok(fcntl_setfd(fd, FdFlags::empty())?)).and_then(|()| command.spawn());
    // Closed while the lock is held, even after an error, so that no other process inherits them.
    drop(fds);

    let child = spawn_result?;
    let pid = child.id().ok_or(io::ErrorKind::NotFound)?;
    supervisor_pids.insert(pid);
    Ok((child, pid))
}
