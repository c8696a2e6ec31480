//! The `acp-bridge` executable, which calls the library's entry point on a large enough stack.

use std::process::ExitCode;
use std::thread;

/// The main thread's stack size on Linux and macOS. On Windows it is 1 MiB, which a call's futures overflow.
const MAIN_STACK_BYTES: usize = 8 << 20;

fn main() -> ExitCode {
    if cfg!(windows) {
        let main_thread = thread::Builder::new().stack_size(MAIN_STACK_BYTES).spawn(acp_pair_bridge::main);
        return main_thread.expect("failed to spawn the main thread").join().unwrap_or(ExitCode::FAILURE);
    }
    acp_pair_bridge::main()
}
