//! An MCP client that drives one bridge process.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex};

use serde_json::{Value, json};

use super::{WAIT_TIMEOUT, build_prompt, build_question, merge_json};

/// An MCP client that speaks raw JSON to one bridge.
pub struct Host {
    child: Child,
    connection: Arc<Connection>,
    next_id: AtomicU64,
    stderr: tempfile::NamedTempFile,
}

/// The state that a test shares with the thread that reads the bridge's stdout.
#[derive(Default)]
struct Connection {
    stdin: Mutex<Option<ChildStdin>>,
    /// The bridge's replies, by request ID.
    replies: Mutex<HashMap<u64, Vec<Value>>>,
    reply_received: Condvar,
    /// The requests and notifications that the bridge sent.
    incoming: Mutex<Vec<Value>>,
}

impl Connection {
    fn send_message(&self, message: Value) {
        let line = format!("{}\n", merge_json(json!({"jsonrpc": "2.0"}), message));
        if let Some(stdin) = self.stdin.lock().unwrap().as_mut() {
            let _ = stdin.write_all(line.as_bytes());
        }
    }

    /// Records each message on the bridge's `stdout` until it closes, and replies to the bridge's requests.
    fn read_messages(&self, stdout: ChildStdout, mut handle_request: impl FnMut(&str, &Value) -> Value) {
        for line in BufReader::new(stdout).lines().map_while(Result::ok) {
            let message: Value = serde_json::from_str(&line).expect("every line on stdout must be JSON-RPC");

            if let Some(method) = message["method"].as_str() {
                self.incoming.lock().unwrap().push(message.clone());
                if !message["id"].is_null() {
                    self.send_message(
                        json!({"id": message["id"], "result": handle_request(method, &message["params"])}),
                    );
                }
            } else if let Some(id) = message["id"].as_u64() {
                self.replies.lock().unwrap().entry(id).or_default().push(message);
                self.reply_received.notify_all();
            }
        }
    }
}

impl Host {
    /// Spawns `bridge` without a handshake. `handle_request` returns the result of each request that the bridge sends.
    pub fn start(mut bridge: Command, handle_request: impl FnMut(&str, &Value) -> Value + Send + 'static) -> Self {
        let stderr = tempfile::NamedTempFile::new().unwrap();
        bridge.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr.reopen().unwrap());
        let mut child = bridge.spawn().unwrap();
        let connection = Arc::new(Connection { stdin: Mutex::new(child.stdin.take()), ..Connection::default() });
        let stdout = child.stdout.take().unwrap();
        let reader_connection = connection.clone();
        std::thread::spawn(move || reader_connection.read_messages(stdout, handle_request));
        Self { child, connection, next_id: AtomicU64::new(1), stderr }
    }

    pub fn initialize(&self, name: &str, capabilities: Value) -> Value {
        let client = json!({"name": name, "version": "1"});
        let params = json!({"protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": client});
        let server_info = self.call_method("initialize", params);
        self.send_notification("notifications/initialized", json!({}));
        server_info
    }

    pub fn send_notification(&self, method: &str, params: Value) {
        self.connection.send_message(json!({"method": method, "params": params}));
    }

    pub fn send_request(&self, method: &str, params: Value) -> u64 {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        self.connection.send_message(json!({"id": id, "method": method, "params": params}));
        id
    }

    /// Waits for the reply to request `id`. Returns its `result`, or the whole reply if it is an error.
    pub fn wait_for_reply(&self, id: u64) -> Value {
        let replies = self.connection.replies.lock().unwrap();
        let (replies, _) = self
            .connection
            .reply_received
            .wait_timeout_while(replies, WAIT_TIMEOUT, |replies| !replies.contains_key(&id))
            .unwrap();
        let reply = &replies.get(&id).unwrap_or_else(|| panic!("no reply; stderr: {}", self.read_stderr()))[0];
        reply.get("result").unwrap_or(reply).clone()
    }

    pub fn count_replies(&self, id: u64) -> usize {
        self.connection.replies.lock().unwrap().get(&id).map_or(0, Vec::len)
    }

    pub fn call_method(&self, method: &str, params: Value) -> Value {
        self.wait_for_reply(self.send_request(method, params))
    }

    /// Sends a tool call without waiting. Returns its request ID.
    pub fn start_call(&self, tool: &str, arguments: Value) -> u64 {
        self.send_request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// Waits for tool call `id` and returns its structured result. Asserts that the text content and `isError` agree
    /// with it.
    pub fn wait_for_result(&self, id: u64) -> Value {
        let reply = self.wait_for_reply(id);
        let result = reply["structuredContent"].clone();
        let text = reply["content"][0]["text"].as_str().unwrap_or_else(|| panic!("not a tool result: {reply}"));
        assert_eq!(serde_json::from_str::<Value>(text).unwrap(), result);
        assert_eq!(reply["isError"] == true, result["status"] == "failed", "{reply}");
        result
    }

    pub fn call_tool(&self, tool: &str, arguments: Value) -> Value {
        self.wait_for_result(self.start_call(tool, arguments))
    }

    /// Calls `ask_pair` on the fake agent `alpha`, scripted with `turns`. `overrides` adds or replaces arguments.
    pub fn ask_pair(&self, turns: Value, overrides: Value) -> Value {
        self.call_tool("ask_pair", build_question(turns, merge_json(json!({"agent_id": "alpha"}), overrides)))
    }

    pub fn start_continue_pair(&self, previous_result: &Value, turns: Value) -> u64 {
        let arguments = json!({"session_id": previous_result["session_id"], "prompt": build_prompt(turns),
            "user_request": "Go on."});
        self.start_call("continue_pair", arguments)
    }

    pub fn continue_pair(&self, previous_result: &Value, turns: Value) -> Value {
        self.wait_for_result(self.start_continue_pair(previous_result, turns))
    }

    /// Returns the `params` of each request or notification of `method` that the bridge sent.
    pub fn get_incoming_params(&self, method: &str) -> Vec<Value> {
        let incoming = self.connection.incoming.lock().unwrap();
        incoming.iter().filter(|message| message["method"] == method).map(|message| message["params"].clone()).collect()
    }

    pub fn read_stderr(&self) -> String {
        std::fs::read_to_string(self.stderr.path()).unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    #[cfg(unix)]
    pub fn send_signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal).unwrap();
    }

    /// Closes the bridge's stdin, as a host that quits does, and waits for it to exit.
    pub fn close_and_wait(&mut self) -> ExitStatus {
        self.connection.stdin.lock().unwrap().take();
        super::wait_until("the bridge exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
